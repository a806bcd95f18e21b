"""What a cluster costs as it stands in AWS, whoever made it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from hyperpod.access.lookup import group_roles, look_up
from hyperpod.access.roster import Roster
from hyperpod.aws.cluster import Description, describe_cluster, find_cluster
from hyperpod.aws.inventory import take_inventory
from hyperpod.aws.routes import routes_of
from hyperpod.aws.session import is_denied
from hyperpod.cost.estimate import BILLING_KINDS, Estimate, Item, cluster_items, price, resource_items
from hyperpod.storage import find_storage
from hyperpod.target import Target


def estimate_live(target: Target) -> Estimate:
    """For a cluster of ours, all that we made for it; for another, its nodes and the FSx and NAT that they use."""
    aws = target.aws
    with ThreadPoolExecutor(1) as pool:
        tagged = pool.submit(take_inventory, aws, target.name, kinds=BILLING_KINDS)
        description = find_cluster(aws, target.name)
        items = list(cluster_items(description, _workers(target, description))) if description else []
    inventory = tagged.result()
    if inventory.resources:
        items += [item for resource in inventory.resources for item in resource_items(resource.kind, resource.item)]
        items += [_hidden(kind) for kind in inventory.denied]
    else:
        description = description or describe_cluster(aws, target.name)
        for kind, find in (("file system", _mounted), ("NAT gateway", _gateways)):
            try:
                items += [replace(item, detail=item.detail or "may be shared") for item in find(target, description)]
            except Exception as error:
                if not is_denied(error):
                    raise
                items.append(_hidden(kind))
    return price(aws, items)


def _hidden(kind: str) -> Item:
    return Item(kind, "not allowed to look", None)


def _workers(target: Target, description: Description) -> list[str]:
    """Listing the nodes, to ask one of them, is the slow last resort."""
    no_nodes = Roster(target.name, description["ClusterArn"], description["ClusterStatus"], {}, ())
    roles = group_roles(target.aws, description, no_nodes) or look_up(target).roles
    return [group for group, role in roles.items() if role == "worker"]


def _mounted(target: Target, description: Description) -> Iterator[Item]:
    if name := find_storage(target).file_system:
        found = target.aws.client("fsx").describe_file_systems(FileSystemIds=[name])["FileSystems"]
        yield from resource_items("file system", found[0])


def _gateways(target: Target, description: Description) -> Iterator[Item]:
    subnets = description.get("VpcConfig", {}).get("Subnets", [])[:1]
    for subnet in target.aws.client("ec2").describe_subnets(SubnetIds=subnets)["Subnets"] if subnets else ():
        for _ in {route["NatGatewayId"] for route in routes_of(target.aws, subnet) if "NatGatewayId" in route}:
            yield from (*resource_items("NAT gateway", {}), *resource_items("address", {}))
