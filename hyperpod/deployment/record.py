"""The record, in the data bucket, of which clusters may have written to FSx since its last save."""

import json
from typing import Literal

from hyperpod import names
from hyperpod.deployment.identity import Deployment
from hyperpod.errors import HyperPodError

VERSION = 1
Unsaved = dict[str, Literal["requested", "ready"]]  # by cluster ARN
_LOST: Unsaved = {"unknown": "ready"}  # a missing record proves nothing


def _key(deployment: Deployment) -> str:
    return f"{names.RECORDS_PREFIX}/deployments/{deployment.owner}.json"


def read_record(deployment: Deployment) -> Unsaved:
    reply = deployment.bucket.get("get_object", Key=_key(deployment))
    if not reply:
        return dict(_LOST)
    record = json.load(reply["Body"])
    if record["version"] > VERSION:
        raise HyperPodError("a newer hyperpod-kit made this cluster", "upgrade hyperpod-kit")
    return dict(record["unsaved"])


def write_record(deployment: Deployment, unsaved: Unsaved) -> None:
    body = json.dumps({"version": VERSION, "unsaved": unsaved})
    if not deployment.bucket.get("put_object", Key=_key(deployment), Body=body.encode()):
        deployment.bucket.ensure({}, ())  # someone deleted the bucket; that must not make teardown impossible
        deployment.bucket.call("put_object", Key=_key(deployment), Body=body.encode())


def note_cluster(deployment: Deployment, arn: str, stage: Literal["requested", "ready"]) -> None:
    unsaved = read_record(deployment)
    if unsaved.get(arn) not in (stage, "ready"):
        write_record(deployment, {**unsaved, arn: stage})
