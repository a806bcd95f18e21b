"""What AWS still holds of a cluster, and what that costs."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from hyperpod.aws.cluster import find_cluster
from hyperpod.aws.data_bucket import DataBucket
from hyperpod.aws.inventory import Resource, take_inventory
from hyperpod.aws.session import Aws
from hyperpod.cost import estimate
from hyperpod.errors import HyperPodError

Priced = list[tuple[Resource, float | None]]  # dollars an hour, if known


def _usd_per_hour(aws: Aws, resource: Resource) -> float | None:
    items: Iterable[estimate.Item] = estimate.resource_items(resource.kind, resource.item)
    if resource.kind == "cluster" and (description := find_cluster(aws, resource.id)):
        items = estimate.cluster_items(description)
    return estimate.price(aws, list(items)).usd_per_hour


def price_all(aws: Aws, resources: Sequence[Resource]) -> Priced:
    with ThreadPoolExecutor(8) as pool:
        return list(zip(resources, pool.map(lambda resource: _usd_per_hour(aws, resource), resources), strict=True))


def total(priced: Priced, denied: Sequence[str]) -> str:
    billing = [(resource, usd) for resource, usd in priced if usd != 0]
    unchecked = f" Not checked, for lack of permission: {', '.join(denied)}." if denied else ""
    if not billing:
        verdict = (
            f"What is left ({len(priced)} resources) is free."
            if priced
            else "AWS lists nothing that bills by the hour."
        )
        return verdict + unchecked
    known = sum(usd or 0 for _, usd in billing)
    amount = (
        "an unknown amount"
        if not known
        else f"{'at least ' * any(usd is None for _, usd in billing)}{estimate.dollars(known)}"
    )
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
