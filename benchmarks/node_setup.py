"""Time the set-up of new sandbox nodes, with 200 users and containers.

    python benchmarks/node_setup.py [--runs 3]

Each run is a new cluster of one controller and one worker. A node's time is what its steps logged, plus the time
that Python takes to start and import them. For comparison, the same accounts are then made with one `useradd`
each, as AWS's sample does; that sample also sleeps 30 s on a worker and 38 s on the controller.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from hyperpod.sandbox.control import Sandbox
from hyperpod.sandbox.nodes.machine import Machine, machines

USERS = 200
TARGETS = {"controller": 10, "worker": 3}
PREPARE = "import pathlib, hyperpod.stack.project as p; p.prepare_project(pathlib.Path('cluster.yaml'))"
START = "cp -r /opt/hyperpod-kit /tmp/cold && find /tmp/cold -name '*.pyc' -delete; time bash /tmp/cold/on_create.sh -h"
USERADD = f"time for n in $(seq {USERS}); do useradd --no-create-home --uid $((9000 + n)) other$n; done"


def bring_up(sandbox: Sandbox, name: str, folder: Path) -> None:
    groups = [
        {"name": "controller", "role": "controller", "type": "ml.c5.xlarge", "disk_gb": 500},
        {"name": "worker", "role": "worker", "type": "ml.g6e.12xlarge"},
    ]
    users = [{"name": f"user{number}", "uid": 2001 + number} for number in range(USERS)]
    cluster = {"name": name, "region": "us-west-2", "groups": groups, "users": users}
    (folder / "cluster.yaml").write_text(json.dumps(cluster))
    for argv in (["python", "-c", PREPARE], ["pulumi", "up", "--yes", "--skip-preview"]):
        done = subprocess.run(argv, cwd=folder, env=sandbox.environment(), capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)


def timed(machine: Machine, line: str) -> float:
    return float(machine.run(["bash", "-ec", f"TIMEFORMAT=%R; {line}"]).stderr.split()[-1])


def measure(machine: Machine) -> dict[str, float]:
    seconds = json.loads(machine.path("/opt/hyperpod-kit/status.json").read_text())["seconds"]
    start = timed(machine, START)
    return {"total": seconds.pop("setup") + start, "python": start, **seconds, "useradd": timed(machine, USERADD)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs: dict[str, list[dict[str, float]]] = defaultdict(list)
    for number in range(parser.parse_args().runs):
        with Sandbox.temporary(print) as sandbox, tempfile.TemporaryDirectory() as folder:
            bring_up(sandbox, f"bench-{number}", Path(folder))
            time.sleep(1)  # let the worker's slurmd register, so that it does not compete
            for machine in machines(sandbox.folder):
                runs[machine.hardware.group].append(measure(machine))
    for role, results in runs.items():
        median = {name: statistics.median(result[name] for result in results) for name in results[0]}
        total, useradd = median.pop("total"), median.pop("useradd")
        print(f"{role}: {total:.2f} s, {total / TARGETS[role]:.0%} of the {TARGETS[role]} s target")
        print("  " + ", ".join(f"{name} {seconds:.2f}" for name, seconds in median.items() if seconds >= 0.01))
        print(f"  {USERS} accounts: {median['accounts']:.3f} s, against {useradd:.2f} s with useradd")


if __name__ == "__main__":
    main()
