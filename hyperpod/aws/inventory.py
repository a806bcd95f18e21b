"""Finding what we made by its tags, with no help from Pulumi's state."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hyperpod import names
from hyperpod.aws.cluster import cluster_tags, find_cluster
from hyperpod.aws.session import Aws, error_code, is_denied, tag_values

Item = dict[str, Any]
Found = Iterator[tuple[str, Item, Mapping[str, str]]]  # id, AWS's description, tags

_TAGGED = [{"Name": "tag-key", "Values": [names.OWNER_TAG]}]
_STATE_KEYS = ("ClusterStatus", "Lifecycle", "DBInstanceStatus", "State")


@dataclass(frozen=True)
class Resource:
    kind: str
    id: str  # as Pulumi's state has it
    cluster: str
    owner: str
    item: Item = field(default_factory=dict, compare=False, repr=False)

    @property
    def state(self) -> str:
        return next((str(self.item[key]).lower() for key in _STATE_KEYS if key in self.item), "")

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


@dataclass(frozen=True)
class Inventory:
    resources: list[Resource]  # in an order in which they can be deleted
    denied: list[str]  # kinds that we were not allowed to list


def role_path(region: str) -> str:
    """IAM is global, so the path is what tells one name in two regions apart."""
    return f"/hyperpod-kit/{region}/"


def _clusters(aws: Aws) -> Found:
    for item in aws.items("sagemaker", "list_clusters", "ClusterSummaries", MaxResults=100):
        yield item["ClusterName"], item, cluster_tags(aws, item["ClusterArn"])


def _named_cluster(aws: Aws, name: str) -> Found:
    """Asks nothing about other people's clusters, whose tags we may not be allowed to read."""
    if item := find_cluster(aws, name):
        yield name, item, cluster_tags(aws, item["ClusterArn"])


def _listed(service: str, operation: str, key: str, id_key: str, aws: Aws, **request: Any) -> Found:
    for item in aws.items(service, operation, key, **request):
        yield item[id_key], item, tag_values(item.get("Tags", ()))


def _ec2(operation: str, key: str, id_key: str) -> Callable[[Aws], Found]:
    return partial(_listed, "ec2", operation, key, id_key, Filters=_TAGGED)


def _paged(aws: Aws, service: str, operation: str, key: str, **request: Any) -> Iterator[Item]:
    for page in aws.client(service).get_paginator(operation).paginate(**request):
        yield from page.get(key, ())


def _tags_unless_gone(call: Callable[..., Any], key: str, **request: str) -> dict[str, str]:
    try:
        return tag_values(call(**request)[key])
    except Exception as error:
        if is_gone(error):
            return {}
        raise


def is_gone(error: Exception) -> bool:
    return "NotFound" in error_code(error) or error_code(error).startswith("NoSuch")


def _databases(aws: Aws) -> Found:
    for item in _paged(aws, "rds", "describe_db_instances", "DBInstances"):
        yield item["DbiResourceId"], item, tag_values(item.get("TagList", ()))


def _database_subnets(aws: Aws) -> Found:
    for item in _paged(aws, "rds", "describe_db_subnet_groups", "DBSubnetGroups"):
        if item["DBSubnetGroupName"].startswith("hyperpod-"):
            call = aws.client("rds").list_tags_for_resource
            yield (
                item["DBSubnetGroupName"],
                item,
                _tags_unless_gone(call, "TagList", ResourceName=item["DBSubnetGroupArn"]),
            )


_route_tables = _ec2("describe_route_tables", "RouteTables", "RouteTableId")


def _route_table_associations(aws: Aws) -> Found:
    for _, table, tags in _route_tables(aws):
        for item in table.get("Associations", ()):
            if item.get("SubnetId"):
                yield item["RouteTableAssociationId"], item, tags


def _roles(aws: Aws) -> Found:
    for item in _paged(aws, "iam", "list_roles", "Roles", PathPrefix=role_path(aws.region)):
        name = item["RoleName"]
        yield name, item, _tags_unless_gone(aws.client("iam").list_role_tags, "Tags", RoleName=name)


def _script_buckets(aws: Aws) -> Found:
    for item in _paged(aws, "s3", "list_buckets", "Buckets", Prefix="hyperpod-", BucketRegion=aws.region):
        if "-scripts-" in item["Name"]:
            yield (
                item["Name"],
                item,
                _tags_unless_gone(aws.client("s3").get_bucket_tagging, "TagSet", Bucket=item["Name"]),
            )


FINDERS: dict[str, Callable[[Aws], Found]] = {
    "cluster": _clusters,
    "link": partial(_listed, "fsx", "describe_data_repository_associations", "Associations", "AssociationId"),
    "file system": partial(_listed, "fsx", "describe_file_systems", "FileSystems", "FileSystemId"),
    "database": _databases,
    "NAT gateway": partial(_listed, "ec2", "describe_nat_gateways", "NatGateways", "NatGatewayId", Filter=_TAGGED),
    "address": _ec2("describe_addresses", "Addresses", "AllocationId"),
    "database subnet group": _database_subnets,
    "S3 endpoint": _ec2("describe_vpc_endpoints", "VpcEndpoints", "VpcEndpointId"),
    "route table association": _route_table_associations,
    "route table": _route_tables,
    "internet gateway": _ec2("describe_internet_gateways", "InternetGateways", "InternetGatewayId"),
    "subnet": _ec2("describe_subnets", "Subnets", "SubnetId"),
    "security group": _ec2("describe_security_groups", "SecurityGroups", "GroupId"),
    "VPC": _ec2("describe_vpcs", "Vpcs", "VpcId"),
    "role": _roles,
    "scripts bucket": _script_buckets,
}


def find(aws: Aws, kind: str, cluster: str | None = None, owner: str | None = None) -> list[Resource]:
    """Only what carries both of our tags: a name that looks like ours is never enough."""
    found = [
        Resource(kind, id, tags[names.CLUSTER_TAG], tags[names.OWNER_TAG], item)
        for id, item, tags in (_named_cluster(aws, cluster) if cluster and kind == "cluster" else FINDERS[kind](aws))
        if names.CLUSTER_TAG in tags and names.OWNER_TAG in tags
    ]
    return [r for r in found if r.state != "deleted" and cluster in (None, r.cluster) and owner in (None, r.owner)]


def take_inventory(
    aws: Aws, cluster: str | None = None, owner: str | None = None, kinds: Iterable[str] = FINDERS
) -> Inventory:
    with ThreadPoolExecutor(len(FINDERS)) as pool:
        listings = {kind: pool.submit(find, aws, kind, cluster, owner) for kind in kinds}
    denied = [kind for kind, listing in listings.items() if (error := listing.exception()) and is_denied(error)]
    return Inventory([r for kind, listing in listings.items() if kind not in denied for r in listing.result()], denied)
