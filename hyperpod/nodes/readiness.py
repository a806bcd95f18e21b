"""InService is not ready: only a job that has run on the workers shows that."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hyperpod import names
from hyperpod.access.connection import Connection
from hyperpod.access.lookup import look_up
from hyperpod.access.ssm import Unreachable
from hyperpod.errors import HyperPodError, Say, unrepeated, warn
from hyperpod.names import READINESS_JOB
from hyperpod.nodes.node_setup import read_statuses, setup_notes
from hyperpod.portable import hostlist
from hyperpod.portable.batches import group_by
from hyperpod.portable.slurm import SlurmError, SlurmNode
from hyperpod.programs import complaint
from hyperpod.storage import live_links
from hyperpod.target import Target
from hyperpod.waiting import is_a, pauses, polls, retry, ticks
from hyperpod.wording import count_text

_PATIENCE = 600  # a first slurmctld can take minutes to answer
_HEALTH_CHECKS = 3 * 3600
_PROBE = f'mountpoint -q {names.MOUNT} && test -w "$HOME" || {{ echo "$(hostname): no FSx" >&2; exit 1; }}'
_BILLING = "The cluster is billing. `hp doctor` and `hp logs` look for the cause; `hp down` ends it"


class WorkerStates(NamedTuple):
    idle: list[SlurmNode]
    busy: list[SlurmNode]  # someone's job is running there, which is proof enough
    unusable: list[SlurmNode]  # Slurm has given a reason
    absent: list[str]  # Slurm has not heard from them yet
    unlisted: list[str]  # HyperPod has not put them into Slurm's configuration yet


def sort_workers(hostnames: Iterable[str], nodes: Sequence[SlurmNode]) -> WorkerStates:
    workers, by_name = WorkerStates([], [], [], [], []), {node.name: node for node in nodes}
    for name in hostnames:
        node = by_name.get(name)
        if node is None:
            workers.unlisted.append(name)
        elif not node.responding or node.state in ("unknown", "future") or "responding" in node.reason:
            workers.absent.append(name)
        elif not node.usable:
            workers.unusable.append(node)
        else:
            (workers.idle if node.state == "idle" else workers.busy).append(node)
    return workers


def prove_ready(target: Target, say: Say) -> int:
    """Run a job on every idle worker, and return how many workers are shown to work."""
    for link in live_links(target):
        if link.problem:
            raise HyperPodError(f"the link of {link.path} to {link.url} is {link.problem}", _BILLING)
    hostnames = _running_workers(target, say)
    connection = Connection(target, "controller")
    workers = _wait_for_slurm(connection, hostnames, say)
    for node in workers.unusable:
        warn(say, f"{node.name} takes no jobs: it is {node.state} ({node.reason})")
    if workers.absent or (hostnames and not workers.idle + workers.busy):
        missing = workers.absent or hostnames
        raise HyperPodError(f"Slurm cannot use {count_text(len(missing), 'worker')}, such as {missing[0]}", _BILLING)
    if workers.unlisted:
        warn(say, f"Slurm's configuration lacks {count_text(len(workers.unlisted), 'worker')} so far; see `hp nodes`")
    _run_job(connection, workers.idle)
    silent = {*workers.unlisted, *(node.name for node in workers.unusable)}  # each could cost an SSM session
    statuses = read_statuses(target, silent)
    notes = (f"{node.group}: {text}" for node, status in statuses.items() for text in setup_notes(status or {}))
    for text in dict.fromkeys(notes):
        warn(say, text)
    return len(workers.idle + workers.busy)


def _running_workers(target: Target, say: Say) -> list[str]:
    for waited in polls(_HEALTH_CHECKS, "the workers' health checks", _BILLING):
        workers = [node for node in look_up(target).nodes if node.role == "worker"]
        checking = [node for node in workers if node.status == "DeepHealthCheckInProgress"]
        if not checking:
            break
        if not waited:
            say(
                f"Waiting for the deep health checks of {count_text(len(checking), 'worker')}, which can take two hours"
            )
    if workers and not any(node.running for node in workers):
        raise HyperPodError(f"no worker is running; {workers[0].label} is {workers[0].status}", _BILLING)
    return [node.hostname for node in workers if node.running]


def _wait_for_slurm(connection: Connection, hostnames: list[str], say: Say) -> WorkerStates:
    patience, say = pauses(_PATIENCE), unrepeated(say)
    for waited in ticks(_PATIENCE):
        try:
            workers = sort_workers(hostnames, retry(connection.slurm.nodes, patience, is_a(Unreachable, SlurmError)))
        except HyperPodError as error:
            raise HyperPodError(error.message, f"{error.fix}. {_BILLING}".lstrip(". ")) from error
        if not (workers.absent or (workers.unlisted and (waited < 10 or not workers.idle + workers.busy))):
            break
        if waited > 5:
            say("Waiting for the workers to join Slurm")
    return workers


def _run_job(connection: Connection, idle: list[SlurmNode]) -> None:
    # HyperPod puts every node in `dev` as well.
    for partition, nodes in group_by(idle, lambda node: min(node.partitions, key=lambda name: name == "dev")).items():
        if said := run_trial(connection, partition, [node.name for node in nodes], _PROBE):
            raise HyperPodError(f"a test job on partition {partition} failed:\n{said}", _BILLING)


def run_trial(controller: Connection, partition: str, nodes: Sequence[str], check: str, *options: str) -> str | None:
    """Run a line of shell on each node. Returns what went wrong; None if someone's job took a node first."""
    place = [f"--partition={partition}", f"--nodelist={hostlist.compress(nodes)}", f"--nodes={len(nodes)}"]
    limits = [f"--job-name={READINESS_JOB}", "--chdir=/tmp", "--time=10", "--immediate=60"]
    argv = ["srun", *place, *limits, *options, "sh", "-c", f"echo started; {check}"]
    done = controller.run(argv, check=False, timeout=700)
    if not done.returncode:
        return ""
    if not done.stdout:
        taken = {name for job in controller.slurm.active() if job.name != READINESS_JOB for name in job.hosts}
        if taken.intersection(nodes):
            return None
    return "\n".join(complaint(done).splitlines()[:8])
