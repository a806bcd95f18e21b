"""One life of a cluster, and the record in its data bucket of what may have written to FSx since the last save."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Literal

from hyperpod import names
from hyperpod.aws.cluster import LiveCluster
from hyperpod.aws.data_bucket import DataBucket
from hyperpod.aws.inventory import Inventory, Resource, find, take_inventory
from hyperpod.aws.session import Aws, if_exists
from hyperpod.errors import HyperPodError
from hyperpod.target import Target

VERSION = 1
_target = cache(Target)
Unsaved = dict[str, Literal["requested", "ready"]]  # by cluster ARN
_LOST: Unsaved = {"unknown": "ready"}  # a missing record proves nothing


@dataclass(frozen=True)
class Deployment:
    """Stored in Pulumi's state under these names."""

    name: str
    region: str
    account: str
    owner: str  # random; the value of OWNER_TAG on all that this deployment made
    profile: str = ""

    def refuse_account(self, account: str) -> None:
        """In another account everything would look deleted, and Pulumi would forget a cluster that still bills."""
        if account != self.account:
            raise HyperPodError(
                f"cluster {self.name} is in AWS account {self.account}, but you are logged in to {account}",
                "choose that account's profile with --profile or AWS_PROFILE",
            )

    @property
    def target(self) -> Target:
        target = _target(self.name, self.region, self.profile or None)
        self.refuse_account(target.aws.account)
        return target

    @property
    def aws(self) -> Aws:
        return self.target.aws

    @property
    def bucket(self) -> DataBucket:
        return DataBucket(self.aws, self.name)

    def find(self, kind: str) -> list[Resource]:
        return find(self.aws, kind, self.name, self.owner)

    def inventory(self) -> Inventory:
        return take_inventory(self.aws, self.name, self.owner)

    def cluster(self) -> LiveCluster | None:
        """The live cluster, if there is one and this deployment made it."""
        return next((LiveCluster.parse(cluster.item) for cluster in self.find("cluster")), None)


def _key(deployment: Deployment) -> str:
    return f"{names.RECORDS_PREFIX}/deployments/{deployment.owner}.json"


def read_record(deployment: Deployment) -> Unsaved:
    bucket = deployment.bucket
    if not (reply := if_exists(bucket.s3.get_object, **bucket.ours, Key=_key(deployment))):
        return dict(_LOST)
    record = json.load(reply["Body"])
    if record["version"] > VERSION:
        raise HyperPodError("a newer hyperpod-kit made this cluster", "upgrade hyperpod-kit")
    return dict(record["unsaved"])


def write_record(deployment: Deployment, unsaved: Unsaved) -> None:
    bucket, body = deployment.bucket, json.dumps({"version": VERSION, "unsaved": unsaved}).encode()
    if not if_exists(bucket.s3.put_object, **bucket.ours, Key=_key(deployment), Body=body):
        bucket.ensure({}, ())  # someone deleted the bucket; that must not make teardown impossible
        bucket.s3.put_object(**bucket.ours, Key=_key(deployment), Body=body)


def note_cluster(deployment: Deployment, arn: str, stage: Literal["requested", "ready"]) -> None:
    unsaved = read_record(deployment)
    if unsaved.get(arn) not in (stage, "ready"):
        write_record(deployment, {**unsaved, arn: stage})
