"""Time teardown's save and the restore against the AWS CLI, s5cmd and rclone, on the endpoint that data.py uses.

    python benchmarks/save.py                      # small, large
    python benchmarks/save.py 100k million --runs 1 --skip aws --skip s5cmd --skip rclone

Our time includes the second walk that verifies the save, and the folders' objects; the peers do neither.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from data import DATASETS, TOOL_NAMES, Bench, Timing, slow_s3

# The controller's program, without its check that the folder is a mount.
PROGRAM = """
import sys
from hyperpod.onnode.save import restoring, saving, workers
action, root, state = sys.argv[1:]
run = saving.save if action == "save" else restoring.restore
counts = run(workers.Task(action, root, state, "us-east-1", "bench"), workers.SharedProgress())
assert not counts.keys() & {*saving.UNSETTLED, "unreadable"}
"""


def ours(bench: Bench, action: str, root: Path, cap: int = 0) -> Timing:
    (state := bench.folder / f"{action}-state").mkdir(exist_ok=True)
    bench.control("records", f"drop&cap={cap}")  # the endpoint keeps no bodies
    argv = [sys.executable, "-c", PROGRAM, action, str(root), str(state)]
    return bench.time(argv, SSL_CERT_FILE=str(bench.folder / "cert.pem"))


def save(bench: Bench, name: str, cap: int = 0) -> Timing:
    root = Path(bench.dataset(name)).parent
    bench.control("saved", "drop")
    shutil.rmtree(bench.folder / "save-state", ignore_errors=True)
    timing = ours(bench, "save", root, cap)
    assert bench.control("saved")["files"] == DATASETS[name][0]
    return timing


def restore(bench: Bench) -> Timing:
    (root := bench.folder / "restored").mkdir()
    timing = ours(bench, "restore", root)
    subprocess.run(["diff", "-rq", bench.folder / "files", root], check=True)
    shutil.rmtree(root)
    return timing


def measure(bench: Bench, name: str) -> None:
    for cap in (1000, 3500) if name == "small" else ():
        print(f"{name}: save at {cap:,} PUT/s", flush=True)
        bench.compare(lambda _, cap=cap: save(bench, name, cap), ["hp"], floor=DATASETS[name][0] / cap)
    print(f"{name}: save", flush=True)
    bench.compare(lambda tool: save(bench, name) if tool == "hp" else bench.push(tool, name))
    print(f"{name}: save again, nothing changed", flush=True)
    bench.compare(
        lambda tool: ours(bench, "save", bench.folder / "files") if tool == "hp" else bench.unchanged(tool, name)
    )
    print(f"{name}: restore", flush=True)
    bench.compare(lambda tool: restore(bench) if tool == "hp" else bench.pull(tool, name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="*", default=["small", "large"], help=", ".join(DATASETS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--skip", action="append", default=[], choices=TOOL_NAMES[1:], help="leave out a peer")
    options = parser.parse_args()
    for name in options.datasets:
        with tempfile.TemporaryDirectory(prefix="hp-save-") as scratch, slow_s3(Path(scratch)) as url:
            measure(Bench(Path(scratch), url, options), name)


if __name__ == "__main__":
    main()
