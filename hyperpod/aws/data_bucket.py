"""The bucket that outlives the cluster: made or adopted by `up`, and removed only by `down --purge`."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypedDict, cast

from hyperpod import names
from hyperpod.aws import policies, shapes
from hyperpod.aws.session import Aws, if_exists, is_denied, tag_list, tag_values
from hyperpod.errors import HyperPodError, Say, quiet
from hyperpod.portable.s3 import S3Url

_PRIVATE: shapes.s3.PublicAccessBlockConfigurationTypeDef = {
    "BlockPublicAcls": True,
    "IgnorePublicAcls": True,
    "BlockPublicPolicy": True,
    "RestrictPublicBuckets": True,
}
_LINK_ROOT = {"file-owner": "1000", "file-group": "1000", "file-permissions": "0041777"}  # ubuntu's, open to all users
_LIFECYCLE_RULES: list[shapes.s3.LifecycleRuleTypeDef] = [
    {
        "ID": "hp-unfinished-uploads",
        "Status": "Enabled",
        "Filter": {"Prefix": ""},
        "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 7},
    },
    {
        "ID": "hp-transfers",
        "Status": "Enabled",
        "Filter": {"Prefix": f"{names.TRANSFER_PREFIX}/"},
        "Expiration": {"Days": 1},
        "NoncurrentVersionExpiration": {"NoncurrentDays": 1},
    },
]


class _Ours(TypedDict):
    Bucket: str
    ExpectedBucketOwner: str


class DataBucket:
    def __init__(self, aws: Aws, cluster: str) -> None:
        self.aws, self.cluster = aws, cluster
        self.name = names.data_bucket(aws.account, aws.region, cluster)
        self.s3, self.ours = aws.client("s3"), _Ours(Bucket=self.name, ExpectedBucketOwner=aws.account)

    def exists(self) -> bool:
        """Whether it is there; raises if a bucket of that name is not ours."""
        try:
            if not if_exists(self.s3.head_bucket, **self.ours):
                return False
        except Exception as error:
            if not is_denied(error):
                raise
            raise HyperPodError(
                f"the data bucket {self.name} belongs to another account, or you may not list it",
                "ask for s3:ListBucket on it, or give the cluster another name",
            ) from error
        tag = self._tags().get(names.CLUSTER_TAG)
        # An empty, untagged bucket is one whose set-up was interrupted.
        if tag != self.cluster and (tag or self.s3.list_objects_v2(**self.ours, MaxKeys=1).get("Contents")):
            raise HyperPodError(
                f"the bucket {self.name} exists but lacks the tag {names.CLUSTER_TAG}={self.cluster}",
                "add that tag if it is this cluster's data bucket, or give the cluster another name",
            )
        return True

    def is_versioned(self) -> bool:
        reply = if_exists(self.s3.get_bucket_versioning, **self.ours)
        return reply is not None and reply.get("Status") == "Enabled"

    def _tags(self) -> dict[str, str]:
        return tag_values(reply["TagSet"]) if (reply := if_exists(self.s3.get_bucket_tagging, **self.ours)) else {}

    def ensure(self, tags: Mapping[str, str], link_roots: Iterable[str]) -> None:
        """Make or adopt it. The user's own tags, rules and statements stay, and so does FSx's notification."""
        if not self.exists():
            self._create()
        wanted = {**self._tags(), **tags, names.CLUSTER_TAG: self.cluster}
        self.s3.put_bucket_tagging(**self.ours, Tagging={"TagSet": tag_list(wanted)})
        self.s3.put_bucket_versioning(**self.ours, VersioningConfiguration={"Status": "Enabled"})
        self.s3.put_public_access_block(**self.ours, PublicAccessBlockConfiguration=_PRIVATE)
        tls_only = policies.tls_only(policies.Scope(self.aws.partition, self.aws.region, self.aws.account), self.name)
        policy = if_exists(self.s3.get_bucket_policy, **self.ours)
        statements = json.loads(policy["Policy"]).get("Statement", []) if policy else []
        document = policies.document(_merged(statements, [tls_only], "Sid"))
        self.s3.put_bucket_policy(**self.ours, Policy=json.dumps(document))
        lifecycle = if_exists(self.s3.get_bucket_lifecycle_configuration, **self.ours)
        rules = _merged(lifecycle.get("Rules", []) if lifecycle else [], _LIFECYCLE_RULES, "ID")
        self.s3.put_bucket_lifecycle_configuration(**self.ours, LifecycleConfiguration={"Rules": rules})
        for key in link_roots:
            if not if_exists(self.s3.head_object, **self.ours, Key=key):
                self.s3.put_object(**self.ours, Key=key, Metadata=_LINK_ROOT)

    def _create(self) -> None:
        with suppress(self.s3.exceptions.BucketAlreadyOwnedByYou):  # when the first reply was lost
            if (region := cast("Any", self.aws.region)) == "us-east-1":
                self.s3.create_bucket(Bucket=self.name)
            else:
                self.s3.create_bucket(Bucket=self.name, CreateBucketConfiguration={"LocationConstraint": region})
        self.s3.get_waiter("bucket_exists").wait(Bucket=self.name)
        rule: shapes.s3.ServerSideEncryptionRuleTypeDef = {
            "ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "AES256"}
        }
        self.s3.put_bucket_encryption(**self.ours, ServerSideEncryptionConfiguration={"Rules": [rule]})


def _merged(theirs: list[Any], ours: list[Any], key: str) -> list[Any]:
    taken = {item[key] for item in ours}
    return [item for item in theirs if item.get(key) not in taken] + ours


def delete_versions(aws: Aws, folder: S3Url, say: Say = quiet) -> None:
    """Every version of every object in a folder. In a versioned bucket, deleting by name would keep them all."""
    s3, deleted = aws.client("s3"), 0
    while True:
        page = s3.list_object_versions(Bucket=folder.bucket, Prefix=folder.key, ExpectedBucketOwner=aws.account)
        found = [(v["Key"], v["VersionId"]) for v in page.get("Versions", [])]
        found += [(v["Key"], v["VersionId"]) for v in page.get("DeleteMarkers", [])]
        if not found:
            return
        reply = s3.delete_objects(
            Bucket=folder.bucket,
            Delete={"Objects": [{"Key": key, "VersionId": version} for key, version in found], "Quiet": True},
            ExpectedBucketOwner=aws.account,
        )
        for failure in reply.get("Errors", ()):
            raise HyperPodError(f"cannot delete s3://{folder.bucket}/{failure['Key']}: {failure['Message']}")
        deleted += len(found)
        if page.get("IsTruncated"):
            say(f"Deleted {deleted:,} objects so far")


def delete_bucket(aws: Aws, bucket: str, say: Say = quiet) -> None:
    delete_versions(aws, S3Url(bucket, ""), say)
    aws.client("s3").delete_bucket(Bucket=bucket, ExpectedBucketOwner=aws.account)
