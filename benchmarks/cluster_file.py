"""Time the commands that read a cluster file, on a small file and a large one.

    python benchmarks/cluster_file.py

Each figure is the median CPU time of a whole command, and its ratio to starting Python and importing the libraries.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from hyperpod.yamlfile.document import dump_yaml

RUNS = 7
HP = str(Path(sys.executable).with_name("hp"))
FLOOR = [sys.executable, "-c", "import typer, yaml, jsonschema"]
RENDER = [HP, "render", "cluster-config", "--offline"]
COMMANDS = {
    "validate --offline": [HP, "validate", "--offline"],
    "render --offline": RENDER,
    "import": [HP, "import", "request.json", "users.txt", "--region", "us-west-2"],
}


def write_files(folder: Path, groups: int, users: int) -> None:
    workers = [{"name": f"g{n}", "role": "worker", "type": "ml.p4d.24xlarge", "count": 53} for n in range(groups - 1)]
    keys = [f"ssh-rsa AAAA{os.urandom(270).hex()} u{n}" for n in range(users)]
    cluster = {
        "name": "timed",
        "region": "us-west-2",
        "groups": [{"name": "controller", "role": "controller", "type": "ml.c5.xlarge"}, *workers],
        "users": [{"name": f"u{n}", "uid": 2001 + n, "public_keys": [key]} for n, key in enumerate(keys)],
    }
    (folder / "cluster.yaml").write_text(dump_yaml(cluster))
    (folder / "users.txt").write_text("".join(f"u{n},{2001 + n}\n" for n in range(users)))
    (folder / "request.json").write_bytes(subprocess.check_output(RENDER, cwd=folder))


def cpu_seconds(argv: list[str], folder: Path) -> float:
    def once() -> float:
        process = subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{argv} failed")
        return usage.ru_utime + usage.ru_stime

    return statistics.median(once() for _ in range(RUNS))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        floor = cpu_seconds(FLOOR, folder)
        print(f"{'importing the libraries':42} {floor * 1000:4.0f} ms")
        for groups, users in ((2, 1), (20, 200)):
            write_files(folder, groups, users)
            for label, argv in COMMANDS.items():
                seconds = cpu_seconds(argv, folder)
                print(f"{label:20} {groups:3} groups, {users:3} users {seconds * 1000:4.0f} ms {seconds / floor:4.1f}x")


if __name__ == "__main__":
    main()
