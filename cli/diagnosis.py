"""Finding out what is wrong."""

from collections.abc import Iterator
from typing import Annotated

import typer
from typer import Argument, Option

from hyperpod.aws.session import guarded
from hyperpod.diagnosis.node_logs import NodeLogs
from hyperpod.doctor.cluster import TEST_IMAGE, check_cluster
from hyperpod.doctor.workstation import check_workstation
from hyperpod.errors import Finding
from hyperpod.target import Target

from .options import Json, app, command
from .output import print_json, say


@command(app)
def logs(
    target: Target,
    node: Annotated[str | None, Argument(metavar="NODE", help="A node, a group or a role; by default all.")] = None,
    follow: Annotated[bool, Option("--follow", help="Keep printing new lines, until Ctrl-C.")] = False,
) -> None:
    """Read the nodes' set-up logs, the controller's first. It works after a failed create, and after teardown.

    \b
    hp logs
    hp logs workers/2 --follow
    """
    found = NodeLogs(target, node)
    if found.cluster_is_gone:
        say(f"There is no cluster {target.name} now; these are the logs of the last one.")
    for label, line in found.follow() if follow else found.read():
        print(f"{label}: {line}" if label else line, flush=follow)


@command(app)
def doctor(
    target: Target,
    local: Annotated[bool, Option("--local", help="Check only this machine and its credentials.")] = False,
    image: Annotated[str, Option("--image", metavar="IMAGE", help="The test container, or a .sqsh file.")] = TEST_IMAGE,
    as_json: Json = False,
) -> None:
    """Check this machine and the live cluster, with a small job on each partition. Exits 1 on any error.

    \b
    hp doctor
    hp doctor --cluster theirs --region us-east-1
    """
    checks = []
    for check in _checks(target, local, image):
        checks.append(check)
        if not as_json:
            text = check.message + (f"\nfix: {check.fix}" if check.fix else "")
            print(f"{check.level:8} {check.where:12} " + text.replace("\n", "\n" + " " * 22), flush=True)
    if as_json:
        print_json([{"state": c.level, "subject": c.where, "detail": c.message, "fix": c.fix} for c in checks])
    if any(check.level == "error" for check in checks):
        raise typer.Exit(1)


def _checks(target: Target, local: bool, image: str) -> Iterator[Finding]:
    here = list(check_workstation(target))
    yield from here
    if local:
        return
    if not target.is_named:
        yield Finding("not run", "there is no cluster.yaml here; name a cluster with -f or --cluster", where="cluster")
    elif any(check.level == "error" and check.where == "credentials" for check in here):
        yield Finding("not run", "it takes credentials", where="cluster")
    else:
        yield from guarded("cluster", lambda: check_cluster(target, image))
