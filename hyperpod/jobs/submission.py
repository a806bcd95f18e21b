"""Getting a plan to the cluster, once only; and the secrets that it needs, which travel on SSH's stdin."""

import base64
import fcntl
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from hyperpod.access.connection import Connection
from hyperpod.access.runtime import Refused
from hyperpod.access.ssm import Unreachable, is_outage
from hyperpod.aws.cluster import require_cluster
from hyperpod.aws.session import ignoring, is_denied
from hyperpod.errors import HyperPodError, Progress, Say, UsageError, note
from hyperpod.home import digest, folder
from hyperpod.jobs.checks import WEBHOOK, check_variable
from hyperpod.jobs.placement import NeverStarts
from hyperpod.jobs.plan import Plan, PlanContext, webhook_secret
from hyperpod.jobs.spec import JobSpec, Pipeline, Sweep
from hyperpod.jobs.survey import Partition, Survey
from hyperpod.names import new_stamp
from hyperpod.onnode.jobs import secrets as stored
from hyperpod.onnode.jobs import submit as on_node
from hyperpod.portable.slurm import SlurmNode
from hyperpod.storage import live_links
from hyperpod.waiting import retry

Planner = Callable[[PlanContext], Plan]
LARGEST_INLINE = 1 << 20  # SSM carries 0.6 MiB a second; more goes through S3
RESEND_PAUSES = (0.2, 1, 3)
UNCONFIRMED_SECONDS = 3600
LONGEST = 64 * 1024


def read_survey(connection: Connection) -> Survey:
    reply = connection.call(on_node.survey)
    nodes = [SlurmNode(name, state, tuple(partitions), *rest) for name, state, partitions, *rest in reply["nodes"]]
    partitions = {name: Partition(*details) for name, details in reply["partitions"].items()}
    return Survey(**reply)._replace(nodes=nodes, partitions=partitions)


def _plan(connection: Connection, planner: Planner, stamp: str, survey: Survey) -> Plan:
    """When nodes are short, AWS is asked whether a group is paused: the cluster itself cannot be sure."""
    target = connection.target
    with suppress(NeverStarts):
        if not (plan := planner(PlanContext(survey, target.name, stamp))).waits_for_repair:
            return plan
    groups = require_cluster(target.aws, target.name, fresh=True).groups
    empty = {group.name: group.type for group in groups if not group.wanted}
    return planner(PlanContext(survey._replace(empty_groups=empty), target.name, stamp))


def preview(connection: Connection, planner: Planner, say: Say) -> str:
    plan = _plan(connection, planner, new_stamp(), survey := read_survey(connection))
    for text in (*plan.notes, *(f"there is no secret {name} yet" for name in _missing_secrets(plan, survey))):
        note(say, text)
    return plan.scripts()


def submit(connection: Connection, work: JobSpec | Sweep | Pipeline, planner: Planner, say: Say) -> Any:
    """Returns the cluster's receipt. `work` is what is being submitted, by which a repeat is recognised."""
    whole, code = work.job if isinstance(work, Sweep) else work, b""
    url = whole.notify if WEBHOOK.fullmatch(whole.notify or "") else None
    if whole.workdir:
        from hyperpod.jobs.workdir import pack

        code = pack(Path(whole.workdir), say, url)
    same = digest(work, whole.notify, len(code), code[-8:])  # gzip ends in a CRC
    who = f"{connection.roster.cluster_id}-{connection.user}"
    with _marker(folder("jobs") / f"{who}-unconfirmed-{same}", say) as marker:
        plan = _plan(connection, planner, stamp := marker.suffix[1:], survey := read_survey(connection))
        for name in _missing_secrets(plan, survey):
            raise HyperPodError(f"there is no secret {name}", f"run `hp secret set {name}`")
        if url and (webhook := webhook_secret(url)) and webhook not in survey.secrets:
            store_secret(connection, survey.secrets_folder, webhook, url, say)
        payload = _stage(connection, code, f"{survey.home}/.hyperpod-{stamp}.tar.gz")
        receipt = _send(connection, {"plan": vars(plan), **payload}, marker)
    for text in plan.notes:
        note(say, text)
    return receipt


def _missing_secrets(plan: Plan, survey: Survey) -> list[str]:
    return [name for name in dict.fromkeys(plan.secrets) if name not in survey.secrets]


def _stage(connection: Connection, code: bytes, remote: str) -> dict[str, str | None]:
    if len(code) <= LARGEST_INLINE:
        return {"code": base64.b64encode(code).decode(), "uploaded": None}
    from hyperpod.access.copy import upload

    with tempfile.NamedTemporaryFile(suffix=".tar.gz") as file:
        file.write(code)
        file.flush()
        upload(connection, [file.name], remote, Progress())
    return {"code": None, "uploaded": remote}


def _send(connection: Connection, request: dict[str, Any], marker: Path) -> Any:
    """Resending is safe: the cluster answers a plan that it has carried out with the same receipt."""
    marker.write_text("sent")
    try:
        receipt = retry(partial(connection.call, on_node.submit, **request), RESEND_PAUSES, is_outage)
    except Refused:
        marker.write_text("")
        raise
    except Unreachable as error:
        again = "run the same command again: it will not queue a second copy"
        raise Unreachable(error.message, f"{error.fix}; then {again}" if error.fix else again) from None
    marker.write_text("")
    return receipt


@contextmanager
def _marker(same_work: Path, say: Say) -> Iterator[Path]:
    """A file whose suffix is the stamp. It is not empty from when a request leaves until we hear how that went.

    One that is left like that, however its process ended, is taken up by the next submission of the same work. The
    lock tells it from one whose process is alive, since the same work may be submitted twice at once on purpose.
    """
    with ExitStack() as locks:
        for path in same_work.parent.glob(f"{same_work.name}.*"):
            with suppress(FileNotFoundError, BlockingIOError), ExitStack() as trial:
                fcntl.flock(trial.enter_context(path.open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
                if path.stat().st_size and time.time() - path.stat().st_mtime < UNCONFIRMED_SECONDS:
                    note(say, "taking up the submission that was cut off; if it was queued then, this is the same job")
                    locks.push(trial.pop_all())
                    break
        else:
            path = Path(f"{same_work}.{new_stamp()}")
            fcntl.flock(locks.enter_context(path.open("x")), fcntl.LOCK_EX)
        try:
            yield path
        finally:
            if not path.stat().st_size:
                path.unlink()


def store_secret(connection: Connection, folder: str, name: str, value: str, say: Say) -> None:
    check_variable(name, "a secret")
    if not value or "\0" in value or len(value) > LONGEST:
        raise UsageError(f"a secret is text of 1 to {LONGEST:,} characters, without NUL")
    for link in _linked_paths(connection, say):
        if PurePosixPath(folder).is_relative_to(link):
            raise HyperPodError(
                f"secrets are kept in {folder}, and {link} is linked to S3, so they would reach the bucket",
                "link narrower folders, such as /dataset and /results",
            )
    connection.call(stored.store, name=name, value=value)


def _linked_paths(connection: Connection, say: Say) -> list[str]:
    with ignoring(is_denied):
        return [link.path for link in live_links(connection.target) if link.export or link.problem]
    # Someone who may only log in cannot ask FSx. A cluster file that links a home is refused when it is read.
    if connection.target.config is None:
        note(say, "you may not list this cluster's S3 links, so check that none covers your home folder")
    return []
