"""The bucket from which nodes fetch their set-up."""

import hashlib
import json
from functools import partial
from typing import Any

import pulumi
import pulumi_aws as aws

from hyperpod import names
from hyperpod.aws import policies
from hyperpod.config.bundle import bundle, node_settings
from hyperpod.config.model import Deployed
from hyperpod.config.render import provisioning_parameters
from hyperpod.home import folder

from .context import Context, Part


def _asset(content: bytes) -> pulumi.Asset:
    """A file asset puts only its hash in the state; a user's hook may hold what they would not want there."""
    path = folder("uploads") / hashlib.sha256(content).hexdigest()
    if not path.exists() or path.stat().st_size != len(content):
        path.write_bytes(content)
    return pulumi.FileAsset(path)


class Lifecycle(Part):
    def __init__(self, context: Context) -> None:
        super().__init__("Lifecycle", context)
        name = f"{context.name}-scripts"
        self.bucket = aws.s3.Bucket(
            **self.own("scripts"), bucket_prefix=context.prefix("scripts"), force_destroy=True
        ).bucket
        private = aws.s3.BucketPublicAccessBlock(
            name,
            bucket=self.bucket,
            block_public_acls=True,
            block_public_policy=True,
            ignore_public_acls=True,
            restrict_public_buckets=True,
            opts=self.child,
        )
        aws.s3.BucketServerSideEncryptionConfiguration(
            name,
            bucket=self.bucket,
            rules=[{"apply_server_side_encryption_by_default": {"sse_algorithm": "AES256"}}],
            opts=self.child,
        )
        aws.s3.BucketPolicy(
            name,
            bucket=self.bucket,
            policy=self.bucket.apply(lambda b: json.dumps(policies.document([policies.tls_only(context.scope, b)]))),
            opts=self.after(private),  # S3 refuses the two at the same moment
        )
        self._scripts = [self._upload(key, source=_asset(content)) for key, content in bundle(context.cluster).items()]
        self.register_outputs({})

    def upload_settings(self, deployed: pulumi.Output[Deployed]) -> list[pulumi.Resource]:
        """Add the files that need the rest of the stack, and return every upload."""
        cluster = self._context.cluster
        generated = {"node_settings.json": node_settings}
        if cluster.setup != "managed":  # AWS refuses a cluster that has both this file and SlurmConfig
            generated["provisioning_parameters.json"] = provisioning_parameters
        return self._scripts + [
            self._upload(key, content=pulumi.Output.json_dumps(deployed.apply(partial(render, cluster)), indent=2))
            for key, render in generated.items()
        ]

    def _upload(self, key: str, **body: Any) -> pulumi.Resource:
        return aws.s3.BucketObjectv2(
            f"{self._prefix}-{key}",
            bucket=self.bucket,
            key=f"{names.SCRIPTS_PREFIX}/{key}",
            tags=self._context.our_tags,  # an object takes only ten
            opts=self.child,
            **body,
        )
