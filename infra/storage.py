"""FSx for Lustre, its links to S3, and the data bucket."""

from typing import Any
from urllib.parse import quote

import pulumi
import pulumi_aws as aws
from pulumi import dynamic

from hyperpod import names
from hyperpod.config.model import Link
from hyperpod.deployment.identity import Deployment
from hyperpod.deployment.links import EVENTS, set_exports, wrongly_exporting
from hyperpod.errors import HyperPodError
from hyperpod.portable.s3 import S3Url
from hyperpod.stack.operations import growth_failed

from .context import Context, Id, Part
from .dynamic import Props, Provider, declare
from .guards import FileSystemGuardProvider

_TIMEOUTS = pulumi.CustomTimeouts("2h", "6h", "3h")  # create, update, delete; the provider's own can be 10 minutes


class DataBucketProvider(Provider):
    """Has no `delete`: the bucket and its settings stay, and the next `up` adopts them."""

    def is_current(self, deployment: Deployment, news: Props, olds: Props) -> bool:
        return super().is_current(deployment, news, olds) and deployment.bucket.is_versioned()

    def apply(self, deployment: Deployment, news: Props, olds: Props) -> None:
        deployment.bucket.ensure(news["tags"], news["link_roots"])


def data_bucket(name: str, context: Context, opts: pulumi.ResourceOptions) -> Any:
    roots = sorted(S3Url.of(link.url("_")).key for link in context.cluster.fsx.links if link.s3 is None)
    props = context.props(tags=dict(context.cluster.tags), link_roots=roots)
    return declare(DataBucketProvider, f"{name}-data", props, opts)


class FileSystemSizeProvider(Provider):
    """The size last asked for. pulumi-aws stores it even when AWS refuses, and would take going back for a shrink."""

    def is_current(self, deployment: Deployment, news: Props, olds: Props) -> bool:
        if growth_failed(olds["size_gib"], deployment.find("file system")):
            raise HyperPodError(
                f"FSx did not grow to {olds['size_gib']:.0f} GiB, but Pulumi's state may say that it did",
                "run `pulumi refresh --yes` first, or use `hp up`",
            )
        return bool(olds["size_gib"] == news["size_gib"])

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        return dynamic.ReadResult(id_, {**props, "size_gib": 0})  # the same refresh stores FSx's real size


class LinkExportsProvider(Provider):
    def is_current(self, deployment: Deployment, news: Props, olds: Props) -> bool:
        return not wrongly_exporting(deployment, news["exports"])

    def apply(self, deployment: Deployment, news: Props, olds: Props) -> None:
        set_exports(deployment, news["exports"])


class Storage(Part):
    def __init__(self, context: Context, subnet: Id, security_group: Id, guard: pulumi.Resource) -> None:
        super().__init__("Storage", context)
        name = context.name
        fsx = context.cluster.fsx
        if fsx.id:
            self.file_system = aws.fsx.LustreFileSystem.get(f"{name}-fsx", fsx.id, opts=self.child)
        else:
            size = declare(FileSystemSizeProvider, f"{name}-fsx", context.props(size_gib=fsx.size_gib), self.child)
            self.file_system = aws.fsx.LustreFileSystem(
                # Pulumi never deletes it, not even to replace it. The network guard does, once all is saved.
                **self.own("fsx", size, guard, custom_timeouts=_TIMEOUTS, retain_on_delete=True),
                subnet_ids=subnet,
                security_group_ids=[security_group],
                storage_capacity=fsx.size_gib,
                deployment_type=fsx.deployment,
                per_unit_storage_throughput=fsx.throughput,
                file_system_type_version="2.15",
                data_compression_type="LZ4",
                metadata_configuration={"mode": "AUTOMATIC"} if fsx.deployment == "PERSISTENT_2" else None,
            )
        last = self.after(self.file_system, guard)
        self.guard = declare(FileSystemGuardProvider, f"{name}-fsx", context.props(), last)
        self.links = [self._link(name, context, link) for link in fsx.links]
        exports = context.props(exports={link.path: link.export for link in fsx.links})
        declare(LinkExportsProvider, f"{name}-links", exports, self.after(*self.links))
        self.register_outputs({})

    def _link(self, name: str, context: Context, link: Link) -> pulumi.Resource:
        bucket = names.data_bucket(context.scope.account, context.scope.region, context.cluster.name)
        policies: aws.fsx.DataRepositoryAssociationS3ArgsDict = {"auto_import_policy": {"events": [*EVENTS]}}
        if link.export:
            policies["auto_export_policy"] = {"events": [*EVENTS]}
        return aws.fsx.DataRepositoryAssociation(
            f"{name}-link-{quote(link.path.strip('/'))}",
            file_system_id=self.file_system.id,
            file_system_path=link.path,
            data_repository_path=link.url(bucket).rstrip("/"),
            batch_import_meta_data_on_create=True,
            s3=policies,
            tags=context.tags("link"),
            opts=self.after(self.guard, custom_timeouts=_TIMEOUTS, delete_before_replace=True),
        )
