"""The bucket that outlives the cluster: made or adopted by `up`, and removed only by `down --purge`."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from hyperpod import names
from hyperpod.aws import policies
from hyperpod.aws.session import Aws, error_code, is_denied, tag_list, tag_values
from hyperpod.errors import HyperPodError
from hyperpod.portable.s3url import S3Url
from hyperpod.progress import Say, quiet

PUBLIC_ACCESS_BLOCKS = ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")
_LINK_ROOT = {"file-owner": "1000", "file-group": "1000", "file-permissions": "0041777"}  # ubuntu's, open to all users
_LIFECYCLE_RULES = [
    {
        "ID": "hp-unfinished-uploads",
        "Filter": {"Prefix": ""},
        "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 7},
    },
    {
        "ID": "hp-transfers",
        "Filter": {"Prefix": f"{names.TRANSFER_PREFIX}/"},
        "Expiration": {"Days": 1},
        "NoncurrentVersionExpiration": {"NoncurrentDays": 1},
    },
]


class DataBucket:
    def __init__(self, aws: Aws, cluster: str) -> None:
        self.aws, self.cluster = aws, cluster
        self.name = names.data_bucket(aws.account, aws.region, cluster)

    def call(self, operation: str, **request: Any) -> Any:
        return getattr(self.aws.client("s3"), operation)(
            Bucket=self.name, ExpectedBucketOwner=self.aws.account, **request
        )

    def get(self, operation: str, **request: Any) -> Any:
        """The reply, or an empty one if S3 has no such setting, object or bucket."""
        try:
            return self.call(operation, **request)
        except Exception as error:
            if error_code(error).startswith("NoSuch") or error_code(error) == "404":
                return {}
            raise

    def exists(self) -> bool:
        """Whether it is there; raises if a bucket of that name is not ours."""
        try:
            if not self.get("head_bucket"):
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
        if tag != self.cluster and (tag or self.call("list_objects_v2", MaxKeys=1).get("Contents")):
            raise HyperPodError(
                f"the bucket {self.name} exists but lacks the tag {names.CLUSTER_TAG}={self.cluster}",
                "add that tag if it is this cluster's data bucket, or give the cluster another name",
            )
        return True

    def is_versioned(self) -> bool:
        return bool(self.get("get_bucket_versioning").get("Status") == "Enabled")

    def _tags(self) -> dict[str, str]:
        return tag_values(self.get("get_bucket_tagging").get("TagSet", ()))

    def ensure(self, tags: Mapping[str, str], link_roots: Iterable[str]) -> None:
        """Make or adopt it. The user's own tags, rules and statements stay, and so does FSx's notification."""
        if not self.exists():
            self._create()
        wanted = {**self._tags(), **tags, names.CLUSTER_TAG: self.cluster}
        self.call("put_bucket_tagging", Tagging={"TagSet": tag_list(wanted)})
        self.call("put_bucket_versioning", VersioningConfiguration={"Status": "Enabled"})
        self.call("put_public_access_block", PublicAccessBlockConfiguration=dict.fromkeys(PUBLIC_ACCESS_BLOCKS, True))

        tls_only = policies.tls_only(policies.Scope(self.aws.partition, self.aws.region, self.aws.account), self.name)
        statements = json.loads(self.get("get_bucket_policy").get("Policy", "{}")).get("Statement", [])
        self.call("put_bucket_policy", Policy=json.dumps(policies.document(_merged(statements, [tls_only], "Sid"))))
        rules = self.get("get_bucket_lifecycle_configuration").get("Rules", [])
        ours = [{**rule, "Status": "Enabled"} for rule in _LIFECYCLE_RULES]
        self.call("put_bucket_lifecycle_configuration", LifecycleConfiguration={"Rules": _merged(rules, ours, "ID")})

        for key in link_roots:
            if not self.get("head_object", Key=key):
                self.call("put_object", Key=key, Metadata=_LINK_ROOT)

    def _create(self) -> None:
        region = self.aws.region
        location = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        s3 = self.aws.client("s3")
        with suppress(s3.exceptions.BucketAlreadyOwnedByYou):  # when the first reply was lost
            s3.create_bucket(Bucket=self.name, **location)
        s3.get_waiter("bucket_exists").wait(Bucket=self.name)
        encryption = {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "AES256"}}
        self.call("put_bucket_encryption", ServerSideEncryptionConfiguration={"Rules": [encryption]})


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
