"""Finding what we made by its tags, with no help from Pulumi's state, and asking for its deletion."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hyperpod import names
from hyperpod.aws.cluster import cluster_tags, find_cluster, list_clusters
from hyperpod.aws.data_bucket import delete_bucket
from hyperpod.aws.fsx import list_associations, list_file_systems
from hyperpod.aws.network import matching
from hyperpod.aws.session import Aws, if_exists, is_denied, pages, tag_list, tag_values

# In an order in which they can be deleted.
KINDS = (
    *("cluster", "link", "file system", "database", "NAT gateway", "address", "database subnet group", "S3 endpoint"),
    *("route table association", "route table", "internet gateway", "subnet", "security group", "VPC", "role"),
    "scripts bucket",
)
_STATE_KEYS = ("ClusterStatus", "Lifecycle", "DBInstanceStatus", "State")
Found = Iterator[tuple[str, Mapping[str, Any]]]  # an id, and AWS's description with its Tags


@dataclass(frozen=True)
class Resource:
    kind: str
    id: str  # as Pulumi's state has it
    cluster: str
    owner: str
    item: Any = field(default_factory=dict, compare=False, repr=False)  # AWS's description

    @property
    def state(self) -> str:
        return next((str(self.item[key]).lower() for key in _STATE_KEYS if key in self.item), "")

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


class Inventory(NamedTuple):
    resources: list[Resource]
    denied: list[str]  # kinds that we were not allowed to list


def role_path(region: str) -> str:
    """IAM is global, so the path is what tells one name in two regions apart."""
    return f"/hyperpod-kit/{region}/"


def _list_network(aws: Aws, kind: str) -> Found:
    ec2, ours = aws.client("ec2"), matching("tag-key", names.OWNER_TAG)
    if kind == "address":
        return ((each["AllocationId"], each) for each in ec2.describe_addresses(Filters=ours)["Addresses"])
    tables = (each for page in pages(ec2.describe_route_tables, Filters=ours) for each in page["RouteTables"])
    gateways = (each for p in pages(ec2.describe_internet_gateways, Filters=ours) for each in p["InternetGateways"])
    nats = (each for page in pages(ec2.describe_nat_gateways, Filters=ours) for each in page["NatGateways"])
    endpoints = (each for page in pages(ec2.describe_vpc_endpoints, Filters=ours) for each in page["VpcEndpoints"])
    subnets = (each for page in pages(ec2.describe_subnets, Filters=ours) for each in page["Subnets"])
    groups = (each for page in pages(ec2.describe_security_groups, Filters=ours) for each in page["SecurityGroups"])
    uses = ((use, table) for table in tables for use in table.get("Associations", ()) if use.get("SubnetId"))
    listings: dict[str, Found] = {  # nothing is asked until one is read
        "NAT gateway": ((each["NatGatewayId"], each) for each in nats),
        "S3 endpoint": ((each["VpcEndpointId"], each) for each in endpoints),
        "route table association": ((use["RouteTableAssociationId"], table) for use, table in uses),
        "route table": ((each["RouteTableId"], each) for each in tables),
        "internet gateway": ((each["InternetGatewayId"], each) for each in gateways),
        "subnet": ((each["SubnetId"], each) for each in subnets),
        "security group": ((each["GroupId"], each) for each in groups),
        "VPC": ((each["VpcId"], each) for page in pages(ec2.describe_vpcs, Filters=ours) for each in page["Vpcs"]),
    }
    return listings[kind]


def _list(aws: Aws, kind: str, name: str | None) -> Found:
    match kind:
        case "cluster":  # given a name, ask nothing about other people's clusters, whose tags we may not read
            if name and (found := find_cluster(aws, name, fresh=True)):
                yield name, {**found.description, "Tags": tag_list(cluster_tags(aws, found.arn))}
            for each in () if name else list_clusters(aws):
                yield each["ClusterName"], {**each, "Tags": tag_list(cluster_tags(aws, each["ClusterArn"]))}
        case "link":
            yield from ((link["AssociationId"], link) for link in list_associations(aws))
        case "file system":
            yield from ((system["FileSystemId"], system) for system in list_file_systems(aws))
        case "database":
            for page in aws.client("rds").get_paginator("describe_db_instances").paginate():
                yield from ((db["DbiResourceId"], {**db, "Tags": db.get("TagList", ())}) for db in page["DBInstances"])
        case "database subnet group":
            rds = aws.client("rds")
            listing = rds.get_paginator("describe_db_subnet_groups").paginate()
            for group in (group for page in listing for group in page["DBSubnetGroups"]):
                id, arn = group["DBSubnetGroupName"], group["DBSubnetGroupArn"]
                if id.startswith("hyperpod-") and (tagged := if_exists(rds.list_tags_for_resource, ResourceName=arn)):
                    yield id, {"Tags": tagged["TagList"]}
        case "role":
            iam = aws.client("iam")
            for roles in iam.get_paginator("list_roles").paginate(PathPrefix=role_path(aws.region)):
                for role in roles["Roles"]:
                    yield role["RoleName"], if_exists(iam.list_role_tags, RoleName=role["RoleName"]) or {}
        case "scripts bucket":
            s3 = aws.client("s3")
            for buckets in s3.get_paginator("list_buckets").paginate(Prefix="hyperpod-", BucketRegion=aws.region):
                for id in (bucket["Name"] for bucket in buckets.get("Buckets", ())):
                    if "-scripts-" in id and (tagging := if_exists(s3.get_bucket_tagging, Bucket=id)):
                        yield id, {"Tags": tagging["TagSet"]}
        case _:
            yield from _list_network(aws, kind)


def find(aws: Aws, kind: str, cluster: str | None = None, owner: str | None = None) -> list[Resource]:
    """Only what carries both of our tags: a name that looks like ours is never enough."""
    found = []
    for id, item in _list(aws, kind, cluster):
        if {names.CLUSTER_TAG, names.OWNER_TAG} <= (tags := tag_values(item.get("Tags", ()))).keys():
            found.append(Resource(kind, id, tags[names.CLUSTER_TAG], tags[names.OWNER_TAG], item))
    return [r for r in found if r.state != "deleted" and cluster in (None, r.cluster) and owner in (None, r.owner)]


def take_inventory(
    aws: Aws, cluster: str | None = None, owner: str | None = None, kinds: Iterable[str] = KINDS
) -> Inventory:
    with ThreadPoolExecutor(len(KINDS)) as pool:
        listings = {kind: pool.submit(find, aws, kind, cluster, owner) for kind in kinds}
    denied = [kind for kind, listing in listings.items() if (error := listing.exception()) and is_denied(error)]
    return Inventory([r for kind, listing in listings.items() if kind not in denied for r in listing.result()], denied)


def request_deletion(aws: Aws, resource: Resource) -> None:
    """Of anything but a cluster, which only a teardown may delete."""
    id, ec2 = resource.id, aws.client("ec2")
    if resource.kind == "internet gateway":
        for attachment in resource.item.get("Attachments", ()):
            ec2.detach_internet_gateway(InternetGatewayId=id, VpcId=attachment["VpcId"])
    elif resource.kind == "role":
        for policy in (iam := aws.client("iam")).list_role_policies(RoleName=id)["PolicyNames"]:
            iam.delete_role_policy(RoleName=id, PolicyName=policy)
        for attached in iam.list_attached_role_policies(RoleName=id)["AttachedPolicies"]:
            iam.detach_role_policy(RoleName=id, PolicyArn=attached["PolicyArn"])
    fsx, rds = aws.client("fsx"), aws.client("rds")
    requests: dict[str, Callable[[], object]] = {
        "link": lambda: fsx.delete_data_repository_association(AssociationId=id, DeleteDataInFileSystem=False),
        "file system": lambda: fsx.delete_file_system(FileSystemId=id),
        "database": lambda: rds.delete_db_instance(
            DBInstanceIdentifier=resource.item["DBInstanceIdentifier"], SkipFinalSnapshot=True
        ),
        "NAT gateway": lambda: ec2.delete_nat_gateway(NatGatewayId=id),
        "address": lambda: ec2.release_address(AllocationId=id),
        "database subnet group": lambda: rds.delete_db_subnet_group(DBSubnetGroupName=id),
        "S3 endpoint": lambda: ec2.delete_vpc_endpoints(VpcEndpointIds=[id]),
        "route table association": lambda: ec2.disassociate_route_table(AssociationId=id),
        "route table": lambda: ec2.delete_route_table(RouteTableId=id),
        "internet gateway": lambda: ec2.delete_internet_gateway(InternetGatewayId=id),
        "subnet": lambda: ec2.delete_subnet(SubnetId=id),
        "security group": lambda: ec2.delete_security_group(GroupId=id),
        "VPC": lambda: ec2.delete_vpc(VpcId=id),
        "role": lambda: aws.client("iam").delete_role(RoleName=id),
        "scripts bucket": lambda: delete_bucket(aws, id),
    }
    requests[resource.kind]()
