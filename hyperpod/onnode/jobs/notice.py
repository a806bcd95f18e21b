"""Post one notice when a job, sweep or pipeline has ended.

A one-CPU job that depends on the others does it, so that it also happens when they never started or were killed.
`hp job cancel` tries first, since a full cluster may have no CPU to spare. Whoever creates the claim file posts.
"""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from hyperpod.errors import HyperPodError
from hyperpod.onnode.channel import ARCHIVE
from hyperpod.onnode.jobs import ledger, secrets, states
from hyperpod.onnode.jobs.states import RECEIPT, locked
from hyperpod.portable.slurm import ENDINGS, Slurm, SlurmError
from hyperpod.programs import NoAnswer, run
from hyperpod.waiting import is_a, retry, ticks

CLAIM, SENT = ".notice-claim", "notice.sent"
PAUSES = (1, 2, 5, 15, 30, 60, 60)


class NotDelivered(HyperPodError):
    """It certainly did not arrive, so trying again cannot double it."""


def compose(receipt: dict[str, Any], statuses: list[dict[str, Any]], counts: str = "") -> str:
    """One line for the outcome, then where the results are."""
    first = receipt["jobs"][0]
    telling = next((status for status in statuses if status["exit_status"]), statuses[-1])
    outcome = states.ending(telling["state"], telling["exit_status"])
    subject = f"Job {receipt['name']} ({first['id']})"
    if receipt["ledger"]:
        subject, outcome = f"Sweep {receipt['name']}", f"{ENDINGS[telling['state']]}: {counts}"
    elif first["events"] != first["submission"]:
        subject = f"Pipeline {receipt['name']}"
        outcome += f" in stage {telling['name']} ({telling['id']})" if telling["exit_status"] else ""
    return f"{subject} on {receipt['notice']['cluster']} {outcome}\nResults: {first['events']}"


def deliver(folder: Path, pauses: tuple[int, ...] = PAUSES) -> bool:
    """Post the notice, unless a job is still queued or it has been posted. Says whether this call posted it."""
    receipt = json.loads((folder / RECEIPT).read_text())
    found = states.look_up({job["id"]: job for job in receipt["jobs"]})
    statuses = [states.summarize(job["id"], found[job["id"]]) for job in receipt["jobs"]]
    if any(status["exit_status"] is None for status in statuses):
        return False
    counts = ledger.in_words(ledger.current(folder.parent)) if receipt["ledger"] else ""
    text = compose(receipt, statuses, counts)
    try:
        (folder / CLAIM).touch(exist_ok=False)
    except FileExistsError:
        return False
    try:
        if topic := receipt["notice"].get("topic"):
            _publish(topic, text)
        else:
            retry(lambda: post(_url(receipt["notice"]["secret"]), text), pauses, is_a(NotDelivered))
    except NotDelivered:
        (folder / CLAIM).unlink()
        raise
    (folder / SENT).write_text(text + "\n", encoding="utf-8")
    return True


def deliver_early(folder: Path) -> None:
    if deliver(folder, pauses=()):
        Slurm().cancel([json.loads((folder / RECEIPT).read_text())["notice"]["job"]])


def deliver_at_end(root: str, folder: Path = ARCHIVE.parent) -> None:
    with locked(Path(root)):
        pass  # the submission writes the receipt before it lets go
    # Slurm can start us while the last job is still COMPLETING, or while `hp job cancel` holds a claim that fails.
    for _ in ticks(sum(PAUSES), shortest=1):
        with suppress(SlurmError):
            if (folder / SENT).exists() or deliver(folder):
                return
    raise HyperPodError("posted nothing: the jobs are in the queue again, or an earlier try may have arrived")


def _url(secret: str) -> str:
    if secret not in secrets.names() or not (url := secrets.read(secret)).startswith(("https://", "http://")):
        raise NotDelivered(f"the secret {secret} does not hold a webhook's URL")
    return url


def post(url: str, text: str) -> None:
    """No message here may quote the URL: this log is exported."""
    import html
    import http.client
    import urllib.error
    import urllib.request

    body = json.dumps({"text": html.escape(text, quote=False)}).encode()  # Slack reads <...> as a mention or link
    try:
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=20).close()
    except urllib.error.HTTPError as error:
        kind = NotDelivered if error.code in (429, 500, 502, 503) else HyperPodError
        raise kind(f"the webhook answered {error.code}") from None
    except urllib.error.URLError as error:  # raised only while connecting and sending
        raise NotDelivered(f"the webhook could not be reached ({type(error.reason).__name__})") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise HyperPodError(f"the webhook gave no answer ({type(error).__name__}); it may have the notice") from None


def _publish(topic: str, text: str) -> None:
    subject = text.partition("\n")[0].encode("ascii", "replace").decode()[:99]  # SNS's limits
    argv = ["aws", "sns", "publish", "--region", topic.split(":")[3], "--topic-arn", topic]
    try:
        run([*argv, "--subject", subject, "--message", text], timeout=120)
    except HyperPodError as error:
        kind = HyperPodError if isinstance(error, NoAnswer) else NotDelivered
        raise kind(f"the notice could not be sent to SNS: {error.output.strip() or error}") from None
