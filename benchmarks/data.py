"""Time `hp data push` and `pull` against the AWS CLI, s5cmd and rclone.

    python benchmarks/data.py                      # every row
    python benchmarks/data.py small large --runs 5 --skip aws

The tools take turns against slow_s3.py: TLS on loopback, 30 ms for each request. Times are medians of whole commands.
The row `contents` sends the same data to MinIO instead and reads it back with boto3.
"""

import argparse
import contextlib
import json
import os
import shutil
import ssl
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from hyperpod.sandbox.minio import minio
from hyperpod.sandbox.tools import PEERS, TOOLS

# name -> (files, bytes in each, files in a folder)
DATASETS = {
    "small": (10_000, 8192, 100),
    "small-flat": (10_000, 8192, 10_000),
    "100k": (100_000, 8192, 100),
    "100k-flat": (100_000, 8192, 100_000),
    "million": (1_000_000, 8192, 1000),
    "large": (8, 128 * 2**20, 8),
}
RCLONE_TUNING = [
    *("--transfers=256", "--checkers=256", "--fast-list", "--update", "--use-server-modtime"),
    *("--s3-no-head", "--s3-no-check-bucket", "--s3-disable-checksum", "--s3-upload-cutoff=16M", "--s3-chunk-size=8M"),
]
TOOL_NAMES = ("hp", "rclone", "s5cmd", "aws")


class Timing(NamedTuple):
    seconds: float
    cpu: float
    mib: float
    note: str = ""


def command(tool: str, source: str, destination: str) -> list[str]:
    if tool == "hp":
        return ["hp", "data", "pull" if source.startswith("s3://") else "push", source, destination]
    if tool == "rclone":
        return ["rclone", "copy", *RCLONE_TUNING, *(p.replace("s3://", "bench:") for p in (source, destination))]
    if tool == "s5cmd":
        return ["s5cmd", "--log", "error", "sync", source + ("/*" if "://" in source else "/"), destination + "/"]
    return ["aws", "s3", "sync", "--only-show-errors", source, destination]


class Bench:
    def __init__(self, folder: Path, url: str, options: argparse.Namespace) -> None:
        self.folder, self.url, self.runs = folder, url, options.runs
        self.tools = [tool for tool in TOOL_NAMES if tool not in options.skip]
        programs = [Path(sys.executable).parent, PEERS.install(print), TOOLS.install(print), os.environ["PATH"]]
        self.env = {
            "PATH": os.pathsep.join(map(str, programs)),
            "HOME": str(folder),
            "AWS_ACCESS_KEY_ID": "benchmark",
            "AWS_SECRET_ACCESS_KEY": "benchmark",
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), "us-east-1"),
            **dict.fromkeys(("AWS_ENDPOINT_URL", "S3_ENDPOINT_URL", "RCLONE_CONFIG_BENCH_ENDPOINT"), url),
            **dict.fromkeys(("AWS_CA_BUNDLE", "RCLONE_CA_CERT"), str(folder / "cert.pem")),
            "RCLONE_CONFIG_BENCH_TYPE": "s3",
            "RCLONE_CONFIG_BENCH_PROVIDER": "Minio",
            "RCLONE_CONFIG_BENCH_ENV_AUTH": "true",
        }

    def dataset(self, name: str) -> str:
        root, (files, size, per_folder) = self.folder / "files" / name, DATASETS[name]
        if not root.exists():
            for number in range(files):
                folder = root / f"{number // per_folder:04}" if per_folder < files else root
                if number % per_folder == 0:
                    folder.mkdir(parents=True)
                with open(f"{folder}/{number:07}.bin", "wb") as file:
                    if files > 10_000:
                        file.truncate(size)  # holes, to spare the disk
                    else:
                        file.writelines(os.urandom(min(size, 2**20)) for _ in range(0, size, 2**20))
            os.sync()
            time.sleep(1)  # S3's times are whole seconds, and the peers resend what looks newer
        return str(root)

    def tar(self, name: str, suffix: str = "tar") -> str:
        file = self.folder / f"{name}.{suffix}"
        if not file.exists():
            subprocess.run(["tar", "-caf", file, "-C", self.dataset(name), "."], check=True)
            os.sync()
        return str(file)

    def control(self, prefix: str, query: str = "") -> dict[str, int]:
        trust = ssl.create_default_context(cafile=self.folder / "cert.pem")
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        return json.load(opener.open(f"{self.url}/_control?prefix={prefix}/&{query}"))

    def time(self, argv: list[str], **variables: str) -> Timing:
        env = self.env | variables
        if argv[0] == "rclone":
            del env["AWS_CA_BUNDLE"]  # it refuses to start with that
        with tempfile.TemporaryFile() as said:
            start = time.perf_counter()
            process = subprocess.Popen(argv, env=env, cwd=self.folder, stdout=said, stderr=said)
            _, process.returncode, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            said.seek(0)
            if process.returncode and argv[0] == "hp":
                sys.exit(said.read().decode())
        note = "exited with an error" if process.returncode else ""
        return Timing(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, note)

    def push(self, tool: str, name: str, source: str = "", cap: int = 0) -> Timing:
        source = source or self.dataset(name)
        self.control("new", f"drop&cap={cap}")
        shutil.rmtree(self.folder / ".hyperpod", ignore_errors=True)
        timing = self.time(command(tool, source, f"s3://bench/new/{name}"))
        (files, size, _), got = DATASETS[name], self.control("new")
        if (got["files"], got["bytes"]) != (files, files * size):
            return timing._replace(note=f"LOST {files - got['files']:,} files")
        return timing._replace(note=f"{got.get('throttled', 0):,} requests refused") if cap else timing

    def unchanged(self, tool: str, name: str) -> Timing:
        self.control("none")
        timing = self.time(command(tool, self.dataset(name), f"s3://bench/new/{name}"))
        resent = self.control("none").get("PUT")
        return timing._replace(note=f"RESENT {resent:,} files") if resent else timing

    def pull(self, tool: str, name: str) -> Timing:
        target = self.folder / "pulled"
        timing = self.time(command(tool, f"s3://bench/new/{name}", str(target)))
        differs = subprocess.run(["diff", "-rq", self.dataset(name), target], capture_output=True).returncode
        shutil.rmtree(target)
        os.sync()
        return timing._replace(note="WRONG CONTENTS") if differs else timing

    def compare(self, measure: Callable[[str], Timing], names: list[str] | None = None, floor: float = 0) -> None:
        names = names or self.tools
        rounds = [[measure(name) for name in names] for _ in range(self.runs)]
        first = statistics.median(timings[0].seconds for timings in rounds)
        for name, timings in zip(names, zip(*rounds, strict=True), strict=True):
            seconds, cpu, _, _ = zip(*timings, strict=True)
            note = max((timing.note for timing in timings), key=lambda text: text[:4].isupper())
            median = Timing(statistics.median(seconds), statistics.median(cpu), max(t.mib for t in timings), note)
            show(
                name, median, f"{median.seconds / floor:.2f}x the floor" if floor else f"{median.seconds / first:.2f}x"
            )


def show(name: str, timing: Timing, ratio: str) -> None:
    cost = f"{timing.seconds:7.2f} s {timing.cpu:7.2f} s CPU {timing.mib:5.0f} MiB"
    print(f"  {name:<12}{cost}  {ratio}  {timing.note}".rstrip(), flush=True)


def first_push(bench: Bench, name: str, cap: int = 0) -> None:
    bench.compare(lambda tool: bench.push(tool, name, cap=cap), floor=cap and DATASETS[name][0] / cap)


def nothing_changed(bench: Bench, name: str) -> None:
    bench.push("hp", name)
    bench.compare(lambda tool: bench.unchanged(tool, name))


def from_tar(bench: Bench, name: str, *suffixes: str) -> None:
    sources = {"folder": bench.dataset(name)} | {suffix: bench.tar(name, suffix) for suffix in suffixes}
    bench.compare(lambda kind: bench.push("hp", name, sources[kind]), list(sources))


def pulling(bench: Bench, name: str) -> None:
    bench.push("hp", name)
    bench.compare(lambda tool: bench.pull(tool, name))


def scaling(bench: Bench) -> None:
    for name in ("small", "100k", "million"):
        timing = bench.push("hp", name)
        show(name, timing, f"{timing.seconds / DATASETS[name][0] * 1000:.3f} ms a file")
    show("unchanged", bench.unchanged("hp", "million"), "")


def contents(bench: Bench) -> None:
    """boto3 is loaded only here: a child's peak memory counts what its parent held."""
    import boto3

    with minio(bench.folder / "minio", print) as variables:
        keys = variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"]
        s3 = boto3.Session(*keys, region_name="us-east-1").client("s3", endpoint_url=variables["AWS_ENDPOINT_URL"])
        s3.create_bucket(Bucket="bench")
        for name in ("small", "large"):
            for kind, source in (("folder", bench.dataset(name)), ("tar", bench.tar(name))):
                bench.time(command("hp", source, f"s3://bench/{kind}/{name}"), **variables)
                with tarfile.open(bench.tar(name)) as tar:
                    files = [member for member in tar if member.isfile()]
                    for member in files:
                        got = s3.get_object(Bucket="bench", Key=f"{kind}/{name}/{member.name[2:]}")
                        assert got["Body"].read() == tar.extractfile(member).read(), member.name
                        assert got["ChecksumCRC64NVME"], member.name
                        assert got["Metadata"]["file-owner"] == "1000", member.name
                print(
                    f"  {name} as a {kind}: {len(files):,} objects have the right bytes, checksum and owner", flush=True
                )


ROWS: dict[str, tuple[str, Callable[[Bench], None]]] = {
    "small": ("10,000 files of 8 KiB", lambda b: first_push(b, "small")),
    "cap-3500": ("The same at 3,500 PUT/s", lambda b: first_push(b, "small", 3500)),
    "cap-1000": ("The same at 1,000 PUT/s", lambda b: first_push(b, "small", 1000)),
    "large": ("8 files of 128 MiB", lambda b: first_push(b, "large")),
    "same-10k": ("Nothing changed: 10,000 files, nested", lambda b: nothing_changed(b, "small")),
    "same-10k-flat": ("Nothing changed: 10,000 in one folder", lambda b: nothing_changed(b, "small-flat")),
    "same-100k": ("Nothing changed: 100,000 files, nested", lambda b: nothing_changed(b, "100k")),
    "same-100k-flat": ("Nothing changed: 100,000 in one folder", lambda b: nothing_changed(b, "100k-flat")),
    "tar": ("The 10,000 files from a tar", lambda b: from_tar(b, "small", "tar", "tar.gz")),
    "tar-large": ("The 8 large files from a tar", lambda b: from_tar(b, "large", "tar")),
    "pull-small": ("Pulling the 10,000 files", lambda b: pulling(b, "small")),
    "pull-large": ("Pulling the 8 large files", lambda b: pulling(b, "large")),
    "million": ("10,000, 100,000 and 1,000,000 files, once each", scaling),
    "contents": ("On MinIO", contents),
}


@contextlib.contextmanager
def slow_s3(folder: Path) -> Iterator[str]:
    key, certificate = folder / "key.pem", folder / "cert.pem"
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, "-keyout", key, "-out", certificate]
    subprocess.run(request, check=True, capture_output=True)
    options = ["--certificate", certificate, "--key", key, "--files", folder / "files"]
    argv = [sys.executable, Path(__file__).with_name("slow_s3.py"), *options]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"https://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--skip", action="append", default=[], choices=TOOL_NAMES[1:], help="leave out a peer")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no such row: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory(prefix="hp-data-") as scratch, slow_s3(Path(scratch)) as url:
        bench = Bench(Path(scratch), url, options)
        for name, (title, run) in ROWS.items():
            if name in (options.rows or ROWS):
                print(f"{name}: {title}", flush=True)
                start = time.monotonic()
                run(bench)
                print(f"  (the row took {time.monotonic() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
