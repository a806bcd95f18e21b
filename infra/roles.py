"""The two execution roles. A group's role can never change, so the controller has its own from the start."""

import json
from collections.abc import Callable
from typing import Any

import pulumi
import pulumi_aws as aws

from hyperpod import names
from hyperpod.aws import policies
from hyperpod.aws.inventory import role_path
from hyperpod.portable.s3 import S3Url

from .context import Context, Part


class Roles(Part):
    def __init__(self, context: Context, scripts_bucket: pulumi.Input[str]) -> None:
        super().__init__("Access", context)
        cluster, scope = context.cluster, context.scope
        self.by_part = {part: self._role(part) for part in ("controller", "node")}
        secret = policies.read_secret(cluster.ldap.bind_secret) if cluster.ldap else []
        every_node = lambda bucket: policies.every_node(scope, cluster.name, bucket) + secret  # noqa: E731
        self.policies = [self.grant(part, "run", every_node, scripts_bucket) for part in self.by_part]
        bucket = names.data_bucket(scope.account, scope.region, cluster.name)
        linked = [S3Url.of(link.s3).bucket for link in cluster.fsx.links if link.s3]
        self.policies.append(self.grant("controller", "save", lambda: policies.save_files(scope, bucket, linked)))
        if cluster.limits.idle_minutes:
            arns = [role.arn for role in self.by_part.values()]
            pause = lambda owner, *roles: policies.pause_cluster(scope, owner, roles)  # noqa: E731
            self.policies.append(self.grant("controller", "pause", pause, context.owner, *arns))
        self.register_outputs({})

    def _role(self, part: str) -> "aws.iam.Role":
        return aws.iam.Role(
            **self.own(part),
            name_prefix=self._context.prefix(part),
            path=role_path(self._context.scope.region),
            assume_role_policy=json.dumps(policies.document(policies.trust())),
            force_detach_policies=True,
        )

    def grant(
        self, part: str, purpose: str, statements: Callable[..., list[policies.Statement]], *inputs: pulumi.Input[Any]
    ) -> pulumi.Resource:
        return aws.iam.RolePolicy(
            f"{self._prefix}-{part}-{purpose}",
            name=purpose,
            role=self.by_part[part].name,
            policy=pulumi.Output.all(*inputs).apply(lambda values: json.dumps(policies.document(statements(*values)))),
            opts=self.child,
        )
