"""Getting a plan to the cluster: in one round trip, and once only.

The plan is made against the survey that the cluster last sent. The cluster carries it out if that survey still holds,
and otherwise answers with a new one.
"""

import base64
import fcntl
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hyperpod.access.connection import Connection
from hyperpod.access.runtime import Refused
from hyperpod.access.ssm import Unreachable, is_outage
from hyperpod.aws.cluster import describe_cluster
from hyperpod.errors import HyperPodError
from hyperpod.files import write_file
from hyperpod.home import digest, folder
from hyperpod.jobs.checks import WEBHOOK
from hyperpod.jobs.placement import NeverStarts
from hyperpod.jobs.plan import Plan, PlanContext, webhook_secret
from hyperpod.jobs.survey import Survey
from hyperpod.names import new_stamp
from hyperpod.onnode.jobs import survey as on_node
from hyperpod.onnode.jobs.submit import submit as carry_out
from hyperpod.progress import Progress, Say, note
from hyperpod.waiting import retry

Planner = Callable[[PlanContext], Plan]
LARGEST_INLINE = 1 << 20  # SSM carries 0.6 MiB a second; more goes through S3
RESEND_PAUSES = (0.2, 1, 3)
UNCONFIRMED_SECONDS = 3600


def _local(connection: Connection, name: str) -> Path:
    return folder("jobs") / f"{connection.roster.cluster_id}-{connection.user}-{name}"


def _keep(connection: Connection, reply: dict[str, Any]) -> Survey:
    write_file(_local(connection, "survey.json"), json.dumps(reply))
    return Survey.from_reply(reply)


def fresh_survey(connection: Connection) -> Survey:
    return _keep(connection, connection.call(on_node.survey))


def _kept_survey(connection: Connection) -> Survey | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        return Survey.from_reply(json.loads(_local(connection, "survey.json").read_bytes()))
    return None


def preview(connection: Connection, planner: Planner, notify: str | None, say: Say) -> str:
    survey = fresh_survey(connection)
    plan = _plan_afresh(connection, planner, new_stamp(), survey)
    missing = [name for name in _missing_secrets(plan, survey) if name != _made_secret(notify)]
    for text in (*plan.notes, *(f"there is no secret {name} yet" for name in missing)):
        note(say, text)
    return plan.scripts()


def _made_secret(notify: str | None) -> str | None:
    return webhook_secret(notify) if notify and WEBHOOK.fullmatch(notify) else None


def _missing_secrets(plan: Plan, survey: Survey) -> list[str]:
    return [name for name in dict.fromkeys(plan.secrets) if name not in survey.secrets]


def submit(
    connection: Connection, work: object, planner: Planner, workdir: Path | None, notify: str | None, say: Say
) -> Any:
    """Returns the cluster's receipt. `work` is what is being submitted, by which a repeat is recognised."""
    code = b""
    if workdir:
        from hyperpod.jobs.workdir import pack

        code = pack(workdir, say, notify if _made_secret(notify) else None)
    same_work = _local(connection, "unconfirmed-" + digest(work, notify, len(code), code[-8:]))  # gzip ends in a CRC
    survey, payload = _kept_survey(connection), None
    with _marker(same_work, say) as marker:
        stamp = marker.suffix[1:]
        for _ in range(5):
            plan, survey = _make_plan(connection, planner, stamp, survey, notify, say)
            payload = payload or _stage(connection, code, f"{survey.home}/.hyperpod-{stamp}.tar.gz")
            reply = _send(connection, {"plan": vars(plan), "digest": survey.digest, **payload}, marker)
            if "receipt" in reply:
                for text in plan.notes:
                    note(say, text)
                return reply["receipt"]
            survey = _keep(connection, reply["survey"])
    raise HyperPodError("the cluster's nodes kept changing, and nothing was submitted", "try again in a minute")


def _make_plan(
    connection: Connection, planner: Planner, stamp: str, kept: Survey | None, notify: str | None, say: Say
) -> tuple[Plan, Survey]:
    if kept:
        with suppress(HyperPodError):  # nothing is refused on the word of an old survey
            plan = planner(PlanContext(kept, connection.target.name, stamp))
            if not plan.waits_for_repair and not _missing_secrets(plan, kept):
                return plan, kept
    survey = fresh_survey(connection)
    plan = _plan_afresh(connection, planner, stamp, survey)
    missing = _missing_secrets(plan, survey)
    for name in missing:
        if name != _made_secret(notify):
            raise HyperPodError(f"there is no secret {name}", f"run `hp secret set {name}`")
    if missing and notify:
        from hyperpod.jobs.secrets import store_secret

        store_secret(connection, survey.secrets_folder, missing[0], notify, say)
        survey = fresh_survey(connection)
    return plan, survey


def _plan_afresh(connection: Connection, planner: Planner, stamp: str, survey: Survey) -> Plan:
    """When nodes are short, AWS is asked whether a group is paused: the cluster itself cannot be sure."""
    target = connection.target
    with suppress(NeverStarts):
        if not (plan := planner(PlanContext(survey, target.name, stamp))).waits_for_repair:
            return plan
    groups = describe_cluster(target.aws, target.name)["InstanceGroups"]
    empty = {
        group["InstanceGroupName"]: group.get("InstanceType", "") for group in groups if not group.get("TargetCount")
    }
    return planner(PlanContext(survey._replace(empty_groups=empty), target.name, stamp))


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
        return retry(lambda: _ask_and_settle(connection, request, marker), RESEND_PAUSES, is_outage)
    except Unreachable as error:
        again = "run the same command again: it will not queue a second copy"
        raise Unreachable(error.message, f"{error.fix}; then {again}" if error.fix else again) from None


def _ask_and_settle(connection: Connection, request: dict[str, Any], marker: Path) -> Any:
    try:
        reply = connection.call(carry_out, **request)
    except Refused:
        marker.write_text("")
        raise
    marker.write_text("")
    return reply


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
