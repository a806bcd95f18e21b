"""Choosing the availability zone. That a zone offers a type does not promise that it has one free."""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from hyperpod.aws.errors import is_denied
from hyperpod.aws.network import find_subnet, zone_ids
from hyperpod.aws.session import Aws, pages
from hyperpod.config.instances import instance_facts
from hyperpod.config.model import Cluster
from hyperpod.errors import Finding, FindingsError
from hyperpod.preflight.account import Account

Offers = Mapping[str, Collection[str]]  # the zones of each instance type


class Pin(NamedTuple):
    """Something that ties the cluster to a zone."""

    zone: str
    cause: str
    where: str


def choose_zone(aws: Aws, cluster: Cluster) -> str:
    """The zone that something ties it to, or else the first that offers the most. `preflight` says if it will do."""
    account = Account(aws, cluster)
    with ThreadPoolExecutor(1) as pool:
        offered = pool.submit(_offers, aws, {group.type for group in cluster.groups})
        zones = zone_ids(aws)
        if pin := next(_pins(account, zones), None):
            return pin.zone
    denied = (error := offered.exception()) and is_denied(error)
    return best_zone(zones, {} if denied else offered.result())


def best_zone(zones: Collection[str], offers: Offers) -> str:
    return min(zones, key=lambda zone: (sum(zone not in offered for offered in offers.values()), zone))


def _offers(aws: Aws, types: Collection[str]) -> Offers:
    """SageMaker lists no offerings of its own; EC2's, for the type without `ml.`, are the nearest thing."""
    offers: dict[str, set[str]] = {name: set() for name in types}
    names, describe = (
        sorted(name.removeprefix("ml.") for name in types),
        aws.client("ec2").describe_instance_type_offerings,
    )
    for page in pages(describe, LocationType="availability-zone", Filters=[{"Name": "instance-type", "Values": names}]):
        for offer in page["InstanceTypeOfferings"]:
            offers[f"ml.{offer['InstanceType']}"].add(offer["Location"])
    return offers


def _pins(account: Account, zones: Mapping[str, str]) -> Iterator[Pin]:
    """The firmest first."""
    cluster, names = account.cluster, {zone_id: name for name, zone_id in zones.items()}
    if subnet := account.subnet:
        yield Pin(subnet["AvailabilityZone"], subnet["SubnetId"], "network.subnet")
    if cluster.zone:
        if (zone := names.get(cluster.zone, cluster.zone)) not in zones:
            fix = f"use one of {_listed(zones, zones)}"
            raise FindingsError([Finding.error(f"there is no zone {zone} in {cluster.region}", fix, "zone")])
        yield Pin(zone, "`zone`", "zone")
    if account.given_zone:
        yield Pin(account.given_zone, "the cluster", "")
    for index, group in enumerate(cluster.groups):
        plan = account.plan(group.training_plan) if group.training_plan else None
        for capacity in plan.get("ReservedCapacitySummaries", [])[:1] if plan else ():
            if zone := names.get(capacity.get("AvailabilityZoneId", "")) or capacity.get("AvailabilityZone", ""):
                yield Pin(zone, f"the training plan of {group.name}", f"groups[{index}].training_plan")


def check_zone(account: Account) -> Iterator[Finding]:
    cluster, running, added = account.cluster, account.running, account.added_nodes
    # A training plan is its own proof. A group of no nodes counts at creation, since the zone can never change.
    types = {g.type for g in cluster.groups if not g.training_plan and (g.name in added or not running)}
    if running and not added:
        return
    zones = zone_ids(account.aws)
    pins = list(_pins(account, zones))
    if running and (subnet := find_subnet(account.aws, running.subnet)):
        pins.insert(0, Pin(subnet["AvailabilityZone"], "the running cluster", ""))
    for pin in pins[1:]:
        if pin.zone != pins[0].zone and pin.where:
            message = f"{pin.cause} is in {pin.zone}, but {pins[0].cause} is in {pins[0].zone}"
            yield Finding.error(message, "a cluster lives in one zone: make them agree", pin.where)
    if types:
        offers = _offers(account.aws, types)
        yield from check_offers(cluster, pins[0].zone if pins else best_zone(zones, offers), zones, offers)


def check_offers(cluster: Cluster, zone: str, zones: Mapping[str, str], offers: Offers) -> Iterator[Finding]:
    sold = {name: offered for name, offered in offers.items() if offered}
    fitting = [name for name in zones if all(name in offered for offered in sold.values())]
    for name, offered in sorted(offers.items()):
        where = next(f"groups[{index}].type" for index, group in enumerate(cluster.groups) if group.type == name)
        if not offered:
            level = Finding.error if instance_facts(name) else Finding.warning  # EC2 may not list a new type yet
            yield level(f"no zone of {cluster.region} offers {name}", "choose another type or region", where)
        elif zone not in offered:
            fix = f"these zones offer every type in the file, though perhaps none is free: {_listed(fitting, zones)}"
            if not fitting:
                fix = f"no zone offers every type in the file; {name} is in {_listed(offered, zones)}"
            yield Finding.error(f"{_listed([zone], zones)} does not offer {name}", fix, where)


def _listed(names: Collection[str], zones: Mapping[str, str]) -> str:
    return ", ".join(f"{name} ({zones[name]})" if name in zones else name for name in sorted(names))
