"""What AWS holds of a cluster now, and what that costs."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from hyperpod.access.lookup import look_up
from hyperpod.aws.cluster import find_cluster, group_roles, require_cluster
from hyperpod.aws.data_bucket import DataBucket
from hyperpod.aws.fsx import find_file_system
from hyperpod.aws.inventory import Resource, take_inventory
from hyperpod.aws.network import find_subnet, table_of, working_routes
from hyperpod.aws.session import Aws, ignoring, is_denied
from hyperpod.cost.estimate import (
    ADDRESS,
    BILLING_KINDS,
    NAT_GATEWAY,
    Estimate,
    Item,
    cluster_items,
    dollars,
    file_system_item,
    price,
    resource_items,
)
from hyperpod.errors import HyperPodError
from hyperpod.storage import find_storage
from hyperpod.target import Target


def estimate_live(target: Target) -> Estimate:
    """For a cluster of ours, all that we made for it; for another, its nodes and the FSx and NAT that they use."""
    aws, items = target.aws, list[Item]()
    with ThreadPoolExecutor(1) as pool:
        tagged = pool.submit(take_inventory, aws, target.name, kinds=BILLING_KINDS)
        if cluster := find_cluster(aws, target.name):
            roles = group_roles(aws, cluster) or look_up(target).roles  # asking a node is the slow last resort
            items += cluster_items(cluster, [group for group, role in roles.items() if role == "worker"])
    if (inventory := tagged.result()).resources:
        items += [item for resource in inventory.resources for item in resource_items(resource)]
        return price(aws, [*items, *map(_hidden, inventory.denied)])
    subnet = require_cluster(aws, target.name).subnet
    for kind, used in (("file system", _mounted(target)), ("NAT gateway", _gateways(aws, subnet))):
        found = [_hidden(kind)]
        with ignoring(is_denied):
            found = [replace(item, detail=item.detail or "may be shared") for item in used]
        items += found
    return price(aws, items)


def _hidden(kind: str) -> Item:
    return Item(kind, "not allowed to look", None)


def _mounted(target: Target) -> Iterator[Item]:
    if (name := find_storage(target).file_system) and (system := find_file_system(target.aws, name)):
        yield file_system_item(system)


def _gateways(aws: Aws, subnet_id: str | None) -> Iterator[Item]:
    if subnet := find_subnet(aws, subnet_id):
        for _ in {route["NatGatewayId"] for route in working_routes(table_of(aws, subnet)) if "NatGatewayId" in route}:
            yield from (NAT_GATEWAY, ADDRESS)


Priced = list[tuple[Resource, float | None]]  # dollars an hour, if known


def price_all(aws: Aws, resources: Sequence[Resource]) -> Priced:
    def priced(resource: Resource) -> tuple[Resource, float | None]:
        cluster = find_cluster(aws, resource.id) if resource.kind == "cluster" else None
        return resource, price(aws, list(cluster_items(cluster)) if cluster else resource_items(resource)).usd_per_hour

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(priced, resources))


def total(priced: Priced, denied: Sequence[str]) -> str:
    billing = [(resource, usd) for resource, usd in priced if usd != 0]
    unchecked = f" Not checked, for lack of permission: {', '.join(denied)}." if denied else ""
    if not billing:
        free = f"What is left ({len(priced)} resources) is free."
        return (free if priced else "AWS lists nothing that bills by the hour.") + unchecked
    known = sum(usd or 0 for _, usd in billing)
    amount = dollars(known) if known else "an unknown amount"
    if known and any(usd is None for _, usd in billing):
        amount = f"at least {amount}"
    kinds = ", ".join(dict.fromkeys(resource.kind for resource, _ in billing))
    return f"Still billing {amount} an hour: {kinds}.{unchecked}"


def still_billing(aws: Aws, name: str) -> str:
    inventory = take_inventory(aws, name)
    return total(price_all(aws, inventory.resources), inventory.denied)


def what_remains(aws: Aws, name: str) -> str:
    """The last word of a teardown, and only after asking AWS."""
    bucket, lines = DataBucket(aws, name), [still_billing(aws, name)]
    try:
        if bucket.exists():
            lines.append(f"Your data is kept in s3://{bucket.name}, at S3's price for what it holds.")
            lines.append("`hp data pull` fetches it, `hp up --restore` puts it back, `hp down --purge` deletes it.")
    except HyperPodError as error:
        lines.append(error.message)
    return "\n".join(lines)
