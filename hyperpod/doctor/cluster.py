"""Checks of a live cluster. The judging is in pure functions of what the nodes and Slurm report."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from hyperpod.access.connection import Connection
from hyperpod.access.fanout import run_on_nodes
from hyperpod.access.roster import Node
from hyperpod.access.runtime import PYTHON, result_in, whole_input
from hyperpod.aws.fsx import LiveLink
from hyperpod.aws.session import as_finding, guarded
from hyperpod.config.instances import instance_facts
from hyperpod.errors import Finding, HyperPodError
from hyperpod.jobs.containers import PROOF_MOUNT, REQUIRE_CONTAINER
from hyperpod.nodes.node_setup import setup_notes
from hyperpod.nodes.readiness import run_trial
from hyperpod.nodes.table import NodeTable, Row, grouped, view_nodes
from hyperpod.onnode.probe import probe
from hyperpod.portable.slurm import SlurmNode
from hyperpod.storage import find_storage
from hyperpod.target import Target

TEST_IMAGE = "ubuntu:22.04"
_UNITS = {"controller": ("munge", "slurmctld", "slurmdbd"), "login": ("munge",), "worker": ("munge", "slurmd")}
_LEAST_FREE_GIB = 2

Report = Mapping[str, Any]  # probe.py's
Judge = Callable[[Node, Report], Iterable[str]]


def check_cluster(target: Target, image: str) -> Iterator[Finding]:
    view = view_nodes(target)
    yield from judge_hyperpod(view)
    try:
        storage = find_storage(target)
    except Exception as error:
        has_fsx = True
        yield as_finding(error, "links")
    else:
        has_fsx = storage.file_system is not None
        yield from judge_links(storage.links)
    controller = Connection(target, "controller")
    try:
        controller.run(["true"], timeout=60)
    except HyperPodError as error:
        yield as_finding(error, "login")
        yield Finding("not run", "mount, daemons, GPUs, jobs and a container need the controller", where="the rest")
        return
    yield from guarded("nodes", lambda: _check_nodes(target, view, has_fsx))
    yield judge_slurm(view)
    if not view.slurm_error:
        workers = [row.slurm for row in view.rows if row.slurm and row.node and row.node.role == "worker"]
        yield from guarded("job", lambda: _check_partitions(controller, workers))
        yield from guarded("container", lambda: [_check_container(controller, workers, image)])


def judge_hyperpod(view: NodeTable) -> Iterator[Finding]:
    roster = view.roster
    detail = f"{roster.name} is {roster.status}"
    if roster.status == "InService":
        yield Finding("ok", f"{detail}, with {len(roster.nodes)} nodes", where="cluster")
    else:
        broken = roster.status in ("Failed", "RollingBack")
        yield Finding("error" if broken else "warning", detail, "see `hp status` and `hp logs`", "cluster")
    for status, nodes in grouped((node.status, node.label) for node in roster.nodes if not node.running).items():
        broken = status in ("Failure", "NotFound")
        fix = "`hp logs NODE`, then `hp nodes replace NODE`" if broken else ""
        yield Finding("error" if broken else "warning", f"{nodes}: {status}", fix, "cluster")


def judge_links(links: Sequence[LiveLink]) -> Iterator[Finding]:
    for link in links:
        if link.problem:
            fix = "nothing is exported until it is mended; see the association in the FSx console"
            yield Finding("error", f"{link.path} to {link.url} is {link.problem}", fix, "links")
    if not any(link.problem for link in links):
        yield Finding("ok", ", ".join(link.path for link in links) or "none were found", where="links")


def _check_nodes(target: Target, view: NodeTable, has_fsx: bool) -> Iterator[Finding]:
    units = sorted({unit for units in _UNITS.values() for unit in units})
    running = [node for node in view.roster.nodes if node.running]
    outcomes = run_on_nodes(target, PYTHON, nodes=running, stdin=whole_input(probe, units), timeout=90)
    silent = grouped((each.complaint, each.node.label) for each in outcomes if each.status != 0)
    for cause, nodes in silent.items():
        yield Finding("error", f"{nodes}: {cause}", "`hp nodes reboot NODE`, or `hp nodes replace NODE`", "login")
    if not silent:
        yield Finding("ok", f"all {len(outcomes)} running nodes answer", where="login")
    reports = {each.node: result_in(each.stdout) for each in outcomes if each.status == 0}
    yield from judge_reports(reports, has_fsx)


def judge_reports(reports: Mapping[Node, Report], has_fsx: bool) -> Iterator[Finding]:
    def judge(subject: str, problems: Judge, fix: str, fine: str, state: Any = "error") -> Iterator[Finding]:
        found = grouped((text, node.label) for node, report in reports.items() for text in problems(node, report))
        yield from (Finding(state, f"{nodes}: {text}", fix, subject) for text, nodes in found.items())
        if not found:
            yield Finding("ok", fine, where=subject)

    if has_fsx or any(not report["mount"] for report in reports.values()):
        fix = "`hp ssh NODE -- sudo mount /fsx`; the security group must allow TCP 988 and 1018-1023"
        yield from judge("mount", lambda _, report: filter(None, [report["mount"]]), fix, "FSx works on each node")
    else:
        yield Finding("not run", "no node has FSx mounted, and none was found for the cluster in AWS", where="mount")
    fix = "`hp ssh NODE -- sudo journalctl -n 30 -u DAEMON` says why; `systemctl restart` starts it"
    yield from judge("daemons", _stopped_daemons, fix, "munge and Slurm's daemons run")
    gpus = sum(report["gpus"] for report in reports.values())
    fix = "`hp nodes reboot NODE`; if that fails, `hp nodes replace NODE`"
    yield from judge("gpus", _missing_gpus, fix, f"all {gpus} answer" if gpus else "there are none")
    yield from judge(
        "disks", _full_disk, "`hp ssh NODE -- sudo du -xhd2 /` shows what fills it", "each root disk has room"
    )
    if any(report["setup"] for report in reports.values()):
        fine = "no step failed or warned"
        yield from judge("set-up", lambda _, r: setup_notes(r["setup"]), "see `hp logs NODE`", fine, "warning")


def _stopped_daemons(node: Node, report: Report) -> Iterator[str]:
    for unit in _UNITS.get(node.role, ()):
        state = report["units"].get(unit, "unknown")
        optional = unit == "slurmdbd" and not report["setup"] and state == "inactive"  # others may keep no accounts
        if state != "active" and not optional:
            yield f"{unit} is {state}"


def _missing_gpus(node: Node, report: Report) -> Iterator[str]:
    facts = instance_facts(node.type)
    if facts and report["gpus"] < facts.gpus:
        cause = f" ({report['gpu_error']})" if report["gpu_error"] else ""
        yield f"{report['gpus']} of its {facts.gpus} GPUs answer{cause}"


def _full_disk(node: Node, report: Report) -> Iterator[str]:
    if report["free_gib"] < _LEAST_FREE_GIB:
        yield f"less than {_LEAST_FREE_GIB} GiB is free on /"


def judge_slurm(view: NodeTable) -> Finding:
    if view.slurm_error:
        return Finding("error", view.slurm_error.message, "see /var/log/slurm/slurmctld.log on the controller", "slurm")
    workers = [row for row in view.rows if row.node and row.node.role == "worker" and row.node.running]
    idle = grouped((_why_unusable(row), row.label) for row in workers if not row.slurm or not row.slurm.usable)
    if not idle:
        return Finding("ok", f"all {len(workers)} running workers take jobs", where="slurm")
    detail = "\n".join(f"{nodes}: {why}" for why, nodes in idle.items())
    return Finding("warning", detail, "they bill but take no jobs: `hp nodes resume` or `hp nodes replace`", "slurm")


def _why_unusable(row: Row) -> str:
    return f"{row.slurm_state} ({row.reason or 'no reason given'})" if row.slurm else "not in Slurm's configuration"


def _check_partitions(controller: Connection, workers: Sequence[SlurmNode]) -> Iterator[Finding]:
    """A busy partition is left alone: its running jobs are the proof."""
    if not workers:
        yield Finding("not run", "there are no workers", where="job")
    for partition in sorted({name for node in workers for name in node.partitions}):
        members = [node for node in workers if partition in node.partitions and node.usable]
        if not members:
            yield Finding("error", f"no node of partition {partition} takes jobs", "see `hp nodes`", "job")
            continue
        idle = [node.name for node in members if node.state == "idle"]
        if not idle or (error := run_trial(controller, partition, idle[:1], "true")) is None:
            yield Finding("not run", f"every node of partition {partition} is running jobs", where="job")
        elif error:
            yield Finding("error", f"on partition {partition}: {error}", "see `hp ssh -- scontrol show config`", "job")
        else:
            yield Finding("ok", f"ran on partition {partition}", where="job")


def _check_container(controller: Connection, workers: Sequence[SlurmNode], image: str) -> Finding:
    node = next((node for node in workers if node.usable and node.state == "idle"), None)
    options = [f"--container-image={image}", f"--container-mounts={PROOF_MOUNT}"]
    error = run_trial(controller, node.partitions[0], [node.name], REQUIRE_CONTAINER, *options) if node else None
    if node is None or error is None:
        return Finding("not run", "no worker is idle", where="container")
    if not error:
        return Finding("ok", f"{image} ran on {node.name}", where="container")
    if "failed to import" in error:
        return Finding(
            "warning", f"{image} could not be fetched: {error}", "name a .sqsh file with --image", "container"
        )
    return Finding("error", error, "every node needs enroot, and pyxis once in Slurm's plugstack.conf", "container")
