"""Time the online checks and `hp cost` against a local AWS that takes 100 ms over each call.

    python benchmarks/preflight.py

"In turn" is what the same calls would add to the command's CPU time if they were made one after another.
"""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from hyperpod.config.instances import known_types
from hyperpod.sandbox.control import Sandbox
from hyperpod.yamlfile.document import dump_yaml

RUNS, LATENCY = 5, 0.1


def write_file(folder: Path, groups: int, count: int) -> None:
    types = [name for name in known_types() if name.startswith("ml.g")]
    workers = [{"name": f"g{n}", "role": "worker", "type": types[n], "count": count} for n in range(groups - 1)]
    controller = {"name": "controller", "role": "controller", "type": "ml.c5.xlarge", "disk_gb": 500}
    cluster = {
        "name": "timed",
        "region": "us-west-2",
        "groups": [controller, *workers],
        "limits": {"usd_per_hour": 1e5},
    }
    (folder / "cluster.yaml").write_text(dump_yaml(cluster))


def measure(sandbox: Sandbox, folder: Path, command: str, cached: bool) -> tuple[float, float, int]:
    """Seconds, CPU seconds and calls."""
    environment, log = sandbox.environment(), sandbox.folder / "calls.jsonl"
    if not cached:
        shutil.rmtree(Path(environment["HP_HOME"]) / "cache", ignore_errors=True)
    before, start = log.read_text().count("\n"), time.monotonic()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(subprocess.Popen(["hp", command], cwd=folder, env=environment, **quiet).pid, 0)
    if status:
        raise SystemExit(f"hp {command} failed")
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, log.read_text().count("\n") - before


def main() -> None:
    print("| File | Command | Cache | Calls | Seconds | CPU | In turn |\n|---|---|---|---|---|---|---|")
    with Sandbox.temporary(lambda _: None) as sandbox, tempfile.TemporaryDirectory() as folder:
        sandbox.set_faults({"slow": {"*:reply": LATENCY}})
        for label, groups, count in (("2 groups", 2, 1), ("20 groups, 1,008 nodes", 20, 53)):
            write_file(Path(folder), groups, count)
            for command, cached in (("validate", False), ("validate", True), ("cost", False), ("cost", True)):
                runs = [measure(sandbox, Path(folder), command, cached) for _ in range(RUNS)]
                seconds, cpu, calls = map(statistics.median, zip(*runs, strict=True))
                cells = [label, f"`hp {command}`", "warm" if cached else "cold", f"{calls:.0f}"]
                print("|", " | ".join(cells + [f"{s:.2f}" for s in (seconds, cpu, cpu + calls * LATENCY)]), "|")


if __name__ == "__main__":
    main()
