"""What every part of one cluster shares."""

import re
from typing import Any, NamedTuple, TypeAlias

import pulumi

from hyperpod import names
from hyperpod.aws.policies import Scope
from hyperpod.config.model import Cluster

Id: TypeAlias = pulumi.Input[str]


class Context(NamedTuple):
    name: str  # the start of every resource's name
    opts: pulumi.ResourceOptions
    cluster: Cluster
    scope: Scope
    zone: str
    deployment: pulumi.Output[dict[str, Any]]

    @property
    def owner(self) -> pulumi.Output[str]:
        return self.deployment.apply(lambda deployment: str(deployment["owner"]))

    @property
    def our_tags(self) -> dict[str, pulumi.Input[str]]:
        return {names.CLUSTER_TAG: self.cluster.name, names.OWNER_TAG: self.owner}

    def props(self, **own: pulumi.Input[Any]) -> dict[str, pulumi.Input[Any]]:
        """Those of one of our dynamic resources."""
        return {"deployment": self.deployment, **own}

    def tags(self, part: str) -> dict[str, pulumi.Input[str]]:
        return {**self.cluster.tags, "Name": f"{self.cluster.name}-{part}", **self.our_tags}

    def prefix(self, part: str) -> str:
        """The start of a name in AWS, which the provider makes unique. S3 allows it 37 characters."""
        return re.sub("-+", "-", f"hyperpod-{self.cluster.name.lower()[:16]}-{part}-")


class Part(pulumi.ComponentResource):
    """A component of the cluster. `child` is the options of what it holds."""

    def __init__(self, kind: str, context: Context) -> None:
        super().__init__(f"hyperpod:index:{kind}", context.name, None, context.opts)
        self._prefix, self._context, self.child = context.name, context, pulumi.ResourceOptions(parent=self)

    def after(self, *resources: pulumi.Resource, **more: Any) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=list(resources), **more)

    def own(self, part: str, *after: pulumi.Resource, **more: Any) -> dict[str, Any]:
        """The name, tags and options of one of its resources."""
        opts = self.after(*after, **more)
        return {"resource_name": f"{self._prefix}-{part}", "tags": self._context.tags(part), "opts": opts}
