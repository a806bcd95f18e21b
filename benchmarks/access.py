"""Time `hp ssh` and `hp cp` beside ssh and scp with `aws ssm start-session` as their ProxyCommand.

    python benchmarks/access.py            # about four minutes, half of them scp's
    python benchmarks/access.py --mib 8

It starts a sandbox of its own. Times are medians of whole commands, taken in turns; calls are counted by the local AWS.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hyperpod.access.connection import Connection
from hyperpod.access.keys import choose_key
from hyperpod.access.lookup import look_up
from hyperpod.access.openssh import close_masters
from hyperpod.access.sshconfig import forget
from hyperpod.access.tunnel import learned_host_keys
from hyperpod.aws.cluster import require_cluster
from hyperpod.sandbox.control import Sandbox
from hyperpod.sandbox.tools import TOOLS
from hyperpod.stack.project import prepare_project
from hyperpod.target import Target
from hyperpod.waiting import polls

CLUSTER = """\
name: bench
region: us-west-2
groups:
  - {name: controller, role: controller, type: ml.c5.xlarge}
  - {name: workers, role: worker, type: ml.g6e.12xlarge, count: 2}
"""
PEER_SSH, PEER_SCP = "ssh through aws ssm start-session", "scp through aws ssm start-session"


class Sample(NamedTuple):
    seconds: float
    calls: int
    sessions: int


class Stopwatch:
    def __init__(self, sandbox: Sandbox) -> None:
        self._log = sandbox.folder / "calls.jsonl"
        self._samples: defaultdict[str, list[Sample]] = defaultdict(list)
        self._peers: dict[str, str] = {}

    def time(self, name: str, argv: Sequence[str], peer: str = "") -> None:
        time.sleep(0.7)  # so that nobody is throttled for the session of the command before
        known, start = self._log.stat().st_size, time.perf_counter()
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode:
            sys.exit(f"{name} failed: {done.stderr}")
        calls = [json.loads(line)["operation"] for line in self._log.read_bytes()[known:].splitlines()]
        self._samples[name].append(Sample(seconds, len(calls), calls.count("StartSession")))
        self._peers[name] = peer

    def print(self) -> None:
        medians = {name: statistics.median_low(samples) for name, samples in self._samples.items()}
        print("| | Time | Times faster | API calls | SSM sessions |\n|---|---|---|---|---|")
        for name, (seconds, calls, sessions) in medians.items():
            ratio = f"{medians[peer].seconds / seconds:.2f}" if (peer := self._peers[name]) else ""
            print(f"| {name} | {seconds * 1000:,.0f} ms | {ratio} | {calls} | {sessions} |")


def peer_options() -> list[str]:
    """As AWS's easy-ssh.sh writes them, with the key installed and the host known."""
    connection = Connection(Target())
    connection.run(["true"])
    node, roster = connection.node, connection.roster
    Path("known_hosts").write_text(learned_host_keys(roster)[node.instance_id])
    target = f"sagemaker-cluster:{roster.cluster_id}_{node.group}-{node.instance_id}"
    proxy = (
        f"{TOOLS.bin}/aws ssm start-session --region us-west-2 --target {target} --document-name AWS-StartSSHSession"
    )
    key = shutil.copy(choose_key(None).file, "key")
    return [f"-oProxyCommand={proxy}", "-oUserKnownHostsFile=known_hosts", "-oUser=ubuntu", f"-i{key}"]


def time_logins(watch: Stopwatch, peer: list[str], runs: int) -> None:
    cluster_id, login = Connection(Target()).roster.cluster_id, ["hp", "ssh", "--", "true"]
    for _ in range(runs):
        watch.time(PEER_SSH, ["ssh", *peer, "node", "true"])
        forget(Target())
        watch.time("`hp ssh`, first login", login)
        close_masters(cluster_id)
        watch.time("`hp ssh`, new connection", login, PEER_SSH)
        watch.time("`hp ssh`, repeated", login, PEER_SSH)
        watch.time("`hp exec --all`, 3 nodes", ["hp", "exec", "--all", "--", "true"])
        watch.time("`hp --help`", ["hp", "--help"])


def time_copies(watch: Stopwatch, peer: list[str], mib: int) -> None:
    Path("payload").write_bytes(os.urandom(mib * 2**20))
    watch.time(f"{PEER_SCP}, {mib} MiB", ["scp", *peer, "payload", "node:theirs"])
    for _ in range(3):
        watch.time(f"`hp cp`, {mib} MiB up", ["hp", "cp", "payload", ":ours"], f"{PEER_SCP}, {mib} MiB")
        watch.time(f"`hp cp`, {mib} MiB down", ["hp", "cp", ":ours", "back"], f"{PEER_SCP}, {mib} MiB")
    if Path("back").read_bytes() != Path("payload").read_bytes():
        sys.exit("the copy differs")


def time_large_cluster(watch: Stopwatch, sandbox: Sandbox) -> None:
    """The further nodes are listed by HyperPod, but do not boot or join Slurm."""
    aws, kept = Target().aws, ("InstanceGroupName", "InstanceType", "ExecutionRole", "LifeCycleConfig")
    groups = [
        {key: group[key] for key in kept} | {"InstanceCount": group["TargetCount"]}
        for group in require_cluster(aws, "bench").description["InstanceGroups"]
    ]
    groups.append(groups[-1] | {"InstanceGroupName": "many", "InstanceType": "ml.c5.xlarge", "InstanceCount": 997})
    sandbox.set_faults({"boot_nodes": 0})
    aws.client("sagemaker").update_cluster(ClusterName="bench", InstanceGroups=groups)
    next(_ for _ in polls(300, "the large cluster") if require_cluster(aws, "bench", fresh=True).status == "InService")
    if len(look_up(Target()).nodes) != 1000:
        sys.exit(f"the cluster did not grow: {require_cluster(aws, 'bench').failure}")
    for _ in range(3):
        forget(Target())
        watch.time("`hp ssh`, first login among 1,000", ["hp", "ssh", "--", "true"])
        watch.time("`hp ssh`, repeated among 1,000", ["hp", "ssh", "controller/1", "--", "true"], PEER_SSH)
        watch.time("`hp nodes`, 1,000", ["hp", "nodes"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--mib", type=int, default=64, help="the size of the file to copy")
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
        prepare_project(Path("cluster.yaml"))
        subprocess.run(["pulumi", "up", "--yes", "--skip-preview"], check=True, capture_output=True)
        watch, peer = Stopwatch(sandbox), peer_options()
        time_logins(watch, peer, options.runs)
        time_copies(watch, peer, options.mib)
        time_large_cluster(watch, sandbox)
    watch.print()


if __name__ == "__main__":
    main()
