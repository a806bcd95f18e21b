"""Time `hp job` and `hp sweep` on an open connection, beside Slurm's own commands over the same connection.

    python benchmarks/jobs.py              # on 2 nodes, then on 1,000 with 10,000 jobs in history
    python benchmarks/jobs.py --small

It starts a sandbox of its own. The further nodes exist only in slurm.conf, and the history is real jobs that were
cancelled while held. Times are medians of whole commands, taken in turns.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import hyperpod
from hyperpod.sandbox.control import Sandbox
from hyperpod.stack.project import prepare_project

CLUSTER = """\
name: bench
region: us-west-2
groups:
  - {name: controller, role: controller, type: ml.c5.xlarge}
  - {name: workers, role: worker, type: ml.g6e.12xlarge, count: 2}
"""
GROW = r"""
set -e
for group in $(seq 20); do
    nodes="ip-10-9-$group-[$(seq -s, 3 5 250)]"
    addresses=$(yes 127.0.0.1 | head -50 | paste -sd,)
    echo "NodeName=$nodes NodeAddr=$addresses CPUs=48 RealMemory=4000 Gres=gpu:4 State=DOWN Reason=absent"
    echo "PartitionName=group$group Nodes=$nodes"
done | sudo tee -a /opt/slurm/etc/slurm.conf > /dev/null
printf 'MinJobAge=10\nMaxJobCount=50000\n' | sudo tee -a /opt/slurm/etc/slurm.conf > /dev/null
sudo systemctl restart slurmctld
until scontrol ping > /dev/null; do sleep 0.2; done
for _ in $(seq 10000); do sbatch --parsable --hold -J old --wrap true; done > /tmp/old
scancel --me
places='"folder": "/f", "log": "/f/job.log", "submission": "/f&", "events": "/f"'
line='{"version": 1, "id": "&", "name": "old", "group": "old", '$places'}'
sed "s|.*|$line|" /tmp/old >> ~/.hyperpod/jobs.jsonl
while [ "$(squeue -h -t all | wc -l)" -gt 100 ]; do sleep 2; done
"""


def run(*argv: str) -> None:
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def measure(client: hyperpod.Client, runs: int) -> dict[str, float]:
    ssh = client.connection.ssh_command
    held = hyperpod.JobSpec("true", gpus=1, sbatch=["--hold"])
    actions: dict[str, Callable[[], object]] = {
        "hp job list": lambda: run("hp", "job", "list"),
        "Client.jobs": client.jobs,
        "ssh squeue; sacct": lambda: run(*ssh(["sh", "-c", "squeue; sacct -X"])),
        "hp job submit -- true": lambda: run("hp", "job", "submit", "--gpus=1", "--sbatch=--hold", "--", "true"),
        "hp job submit job.yaml": lambda: run("hp", "job", "submit", "job.yaml"),
        "Client.submit": lambda: client.submit(held),
        "ssh sinfo; sbatch": lambda: run(*ssh(["sh", "-c", "sinfo; sbatch --hold --wrap true"])),
        "hp job logs": lambda: run("hp", "job", "logs"),
        "hp sweep, 1,000 configurations": lambda: run("hp", "sweep", "sweep.yaml", f"--tag={os.urandom(4).hex()}"),
        "hp --version (start-up)": lambda: run("hp", "--version"),
    }
    times: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(runs + 1):
        for name, action in actions.items():
            start = time.perf_counter()
            action()
            times[name].append(time.perf_counter() - start)
        client.connection.run(["scancel", "--me"])
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="leave out the large cluster, which takes minutes to make")
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    with (
        Sandbox.temporary(lambda line: print(line, file=sys.stderr)) as sandbox,
        tempfile.TemporaryDirectory() as folder,
    ):
        environment = sandbox.environment()
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        Path("cluster.yaml").write_text(CLUSTER)
        Path("job.yaml").write_text("command: train\ngpus: 1\nsbatch: --hold\n")
        digits = list(range(10))
        Path("sweep.yaml").write_text(f"command: train\nsbatch: --hold\ngrid: {dict.fromkeys('abc', digits)}\n")
        prepare_project(Path("cluster.yaml"))
        run("pulumi", "up", "--yes", "--skip-preview")
        client = hyperpod.connect()
        columns = {"2 nodes": measure(client, options.runs)}
        if not options.small:
            client.connection.run(["bash", "-c", GROW])
            columns[f"{len(client.nodes()):,} nodes, 10,000 jobs"] = measure(client, options.runs)
    print("| |", " | ".join(columns), "|\n|---" + "|---" * len(columns) + "|")
    for name in columns["2 nodes"]:
        print(f"| `{name}` |", " | ".join(f"{column[name] * 1000:.0f} ms" for column in columns.values()), "|")


if __name__ == "__main__":
    main()
