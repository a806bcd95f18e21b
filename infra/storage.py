"""FSx for Lustre, its links to S3, and the data bucket."""

from collections.abc import Sequence
from urllib.parse import quote

import pulumi
import pulumi_aws as aws

from hyperpod import names
from hyperpod.config.model import Link
from hyperpod.stack.deployment import Deployment

from .dynamic import Props, Provider, Resource
from .guards import FileSystemGuard
from .site import Site

_EVENTS = ["NEW", "CHANGED", "DELETED"]
_TIMEOUTS = pulumi.CustomTimeouts(
    create="2h", update="6h", delete="3h"
)  # the provider's own are as short as 10 minutes


class DataBucketProvider(Provider):
    def is_current(self, deployment: Deployment, news: Props, olds: Props) -> bool:
        return super().is_current(deployment, news, olds) and deployment.bucket.is_versioned()

    def apply(self, deployment: Deployment, news: Props, olds: Props) -> Props:
        deployment.bucket.ensure(news["tags"], news["link_roots"])
        return {}


class DataBucket(Resource, module="hyperpod", name="DataBucket"):
    """Has no `delete`: the bucket and its settings stay, and the next `up` adopts them."""

    provider = DataBucketProvider


def data_bucket(name: str, site: Site, opts: pulumi.ResourceOptions) -> DataBucket:
    roots = sorted(link.url("_").removeprefix("s3://_/") for link in site.cluster.fsx.links if link.s3 is None)
    props = {"deployment": site.deployment, "tags": dict(site.cluster.tags), "link_roots": roots}
    return DataBucket(f"{name}-data", props, opts)


class Storage(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        site: Site,
        subnet: pulumi.Input[str],
        security_group: pulumi.Input[str],
        after: Sequence[pulumi.Resource],
        opts: pulumi.ResourceOptions,
    ) -> None:
        super().__init__("hyperpod:index:Storage", name, None, opts)
        fsx = site.cluster.fsx
        if fsx.id:
            self.file_system = aws.fsx.LustreFileSystem.get(
                f"{name}-fsx", fsx.id, opts=pulumi.ResourceOptions(parent=self)
            )
        else:
            self.file_system = aws.fsx.LustreFileSystem(
                f"{name}-fsx",
                subnet_ids=subnet,
                security_group_ids=[security_group],
                storage_capacity=fsx.size_gib,
                deployment_type=fsx.deployment,
                per_unit_storage_throughput=fsx.throughput,
                file_system_type_version="2.15",
                data_compression_type="LZ4",
                metadata_configuration={"mode": "AUTOMATIC"} if fsx.deployment == "PERSISTENT_2" else None,
                tags=site.tags("fsx"),
                opts=pulumi.ResourceOptions(parent=self, depends_on=list(after), custom_timeouts=_TIMEOUTS),
            )
        self.guard = FileSystemGuard(
            f"{name}-fsx",
            {"deployment": site.deployment},
            pulumi.ResourceOptions(parent=self, depends_on=[self.file_system, *after]),
        )
        self.links = [self._link(name, site, link) for link in fsx.links]
        self.register_outputs({})

    def _link(self, name: str, site: Site, link: Link) -> pulumi.Resource:
        bucket = names.data_bucket(site.scope.account, site.scope.region, site.cluster.name)
        policies: aws.fsx.DataRepositoryAssociationS3ArgsDict = {"auto_import_policy": {"events": _EVENTS}}
        if link.export:
            policies["auto_export_policy"] = {"events": _EVENTS}
        return aws.fsx.DataRepositoryAssociation(
            f"{name}-link-{quote(link.path.strip('/'))}",
            file_system_id=self.file_system.id,
            file_system_path=link.path,
            data_repository_path=link.url(bucket).rstrip("/"),
            batch_import_meta_data_on_create=True,
            s3=policies,
            tags=site.tags("link"),
            opts=pulumi.ResourceOptions(
                parent=self, depends_on=[self.guard], custom_timeouts=_TIMEOUTS, delete_before_replace=True
            ),
        )
