"""What a cluster costs by the hour, running and paused, and the cap on that."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from hyperpod.aws import pricing, shapes
from hyperpod.aws.cluster import LiveCluster
from hyperpod.aws.inventory import Resource
from hyperpod.aws.pricing import Prices, Rate
from hyperpod.aws.session import Aws
from hyperpod.config.model import Cluster
from hyperpod.errors import Finding
from hyperpod.wording import aligned

BILLING_KINDS = ("file system", "NAT gateway", "address", "database")  # besides the cluster
DATABASE_CLASS, DATABASE_GB = "db.t4g.small", 20


@dataclass(frozen=True)
class Item:
    name: str
    detail: str
    rate: Rate | None  # None where there is no list price
    quantity: int = 1
    pauses: bool = False  # a pause ends this cost
    prepaid: bool = False
    usd_per_hour: float | None = None

    def __str__(self) -> str:
        return f"{self.name}, {self.detail}" if self.detail else self.name


NAT_GATEWAY, ADDRESS = Item("NAT gateway", "", pricing.NAT_GATEWAY), Item("public address", "", pricing.PUBLIC_ADDRESS)


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:.3f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


@dataclass(frozen=True)
class Estimate:
    items: tuple[Item, ...]
    problem: str = ""  # why prices are missing, if the API could not be asked

    @property
    def unknown(self) -> list[Item]:
        return [item for item in self.items if item.usd_per_hour is None]

    @property
    def at_least(self) -> float:
        return sum(item.usd_per_hour or 0 for item in self.items)

    @property
    def usd_per_hour(self) -> float | None:
        return None if self.unknown else self.at_least

    @property
    def paused(self) -> "Estimate":
        return replace(self, items=tuple(item for item in self.items if not item.pauses))

    def lines(self) -> list[str]:
        return self.table() + ([f"Some prices could not be looked up: {self.problem}"] if self.problem else [])

    def table(self) -> list[str]:
        rows = [("ITEM", "", "AN HOUR", "A DAY")]
        rows += [(item.name, item.detail, *_amounts(item.usd_per_hour)) for item in self.items]
        rows += [self._total("total", ""), self.paused._total("paused", "workers at zero")]
        return aligned(rows, right=2)

    def _total(self, name: str, detail: str) -> tuple[str, str, str, str]:
        if self.unknown and self.at_least:
            return f"{name}, at least", detail, *_amounts(self.at_least)
        return name, detail, *_amounts(self.usd_per_hour)

    def as_json(self) -> dict[str, Any]:
        items = [
            {"name": item.name, "detail": item.detail, **_per_hour_and_day(item.usd_per_hour), "pauses": item.pauses}
            for item in self.items
        ]
        paused = _per_hour_and_day(self.paused.usd_per_hour)
        return {"items": items, **_per_hour_and_day(self.usd_per_hour), "paused": paused}


def _amounts(hourly: float | None) -> tuple[str, str]:
    return dollars(hourly), dollars(hourly and hourly * 24)


def _per_hour_and_day(hourly: float | None) -> dict[str, float | None]:
    return {"usd_per_hour": hourly and round(hourly, 4), "usd_per_day": hourly and round(hourly * 24, 2)}


def price(aws: Aws, items: Collection[Item]) -> Estimate:
    prices = Prices(aws)
    billed = [item for item in items if item.quantity and not item.prepaid]
    hourly = prices.hourly(item.rate for item in billed if item.rate)

    def usd(item: Item) -> float | None:
        if item.prepaid or not item.quantity:
            return 0.0
        each = hourly[item.rate] if item.rate else None
        return each and each * item.quantity

    return Estimate(tuple(replace(item, usd_per_hour=usd(item)) for item in items), prices.problem)


def estimate(aws: Aws, cluster: Cluster) -> Estimate:
    """What the file asks for. A network or file system that exists already is not this cluster's cost."""
    return price(aws, list(planned_items(cluster)))


def planned_items(cluster: Cluster) -> Iterator[Item]:
    for group in cluster.groups:
        yield _nodes(group.name, group.type, group.count, group.role == "worker", prepaid=bool(group.training_plan))
    yield from _disks((group.count * (group.disk_gb or 0), group.role == "worker") for group in cluster.groups)
    if not cluster.fsx.id:
        yield _lustre(cluster.fsx.size_gib, cluster.fsx.throughput)
    if not cluster.network.subnet:
        yield from (NAT_GATEWAY, ADDRESS)
    if cluster.accounting == "rds":
        yield from _database(DATABASE_CLASS, DATABASE_GB)


def cluster_items(cluster: LiveCluster, workers: Collection[str] = ()) -> Iterator[Item]:
    for group in cluster.groups:
        nodes = _nodes(group.name, group.type, group.billed, group.name in workers, "TrainingPlanArn" in group.details)
        yield replace(nodes, detail=f"{nodes.detail}, spot", rate=None) if group.is_spot else nodes
    yield from _disks((group.billed * group.disks_gb, group.name in workers) for group in cluster.groups)


def resource_items(resource: Resource) -> list[Item]:
    """What bills for anything of the inventory's but a cluster. Most kinds are free."""
    if resource.kind == "file system":
        return [file_system_item(resource.item)]
    if resource.kind == "database":
        database: shapes.rds.DBInstanceTypeDef = resource.item
        return _database(database["DBInstanceClass"], database["AllocatedStorage"])
    return {"NAT gateway": [NAT_GATEWAY], "address": [ADDRESS]}.get(resource.kind, [])


def file_system_item(system: shapes.fsx.FileSystemTypeDef) -> Item:
    if not (size := system.get("StorageCapacity")):
        return Item("FSx", "billed by use", None)
    throughput = system["LustreConfiguration"].get("PerUnitStorageThroughput")
    return _lustre(size, throughput, system.get("StorageType", "SSD"))


def _database(kind: str, size: int) -> list[Item]:
    disk = Item("database's disk", f"{size:,} GB", pricing.DATABASE_DISK, size)
    return [Item("database", kind, pricing.database_rate(kind)), disk]


def _nodes(name: str, instance_type: str, count: int, worker: bool, prepaid: bool) -> Item:
    detail = f"{count:,} x {instance_type}" + (", prepaid" if prepaid else "")
    return Item(name, detail, pricing.instance_rate(instance_type), count, worker, prepaid)


def _disks(sizes: Iterable[tuple[int, bool]]) -> Iterator[Item]:
    totals = {False: 0, True: 0}
    for gigabytes, worker in sizes:
        totals[worker] += gigabytes
    for worker, total in totals.items():
        if total:
            yield Item("workers' disks" if worker else "disks", f"{total:,} GB", pricing.NODE_DISK, total, worker)


def _lustre(size_gib: int, throughput: int | None, storage_type: str = "SSD") -> Item:
    detail = f"{size_gib:,} GiB " + (f"at {throughput} MB/s/TiB" if throughput else "scratch")
    return Item("FSx", detail, pricing.lustre_rate(throughput, storage_type), size_gib)


def buys_more(planned: Iterable[Item], running: Iterable[Item]) -> bool:
    more: Counter[Rate | None] = Counter()
    for items, sign in ((planned, 1), (running, -1)):
        for item in items:
            more[item.rate] += 0 if item.prepaid else sign * item.quantity
    return any(quantity > 0 for quantity in more.values())


def check_limit(planned: Estimate, limit: float | None) -> Iterator[Finding]:
    where = "limits.usd_per_hour"
    if limit is None:
        return
    if round(planned.at_least, 4) > limit:
        total = ("at least " if planned.unknown else "") + dollars(planned.at_least)
        largest = max(planned.items, key=lambda item: item.usd_per_hour or 0)
        message = f"the cluster would cost {total} an hour, above its limit of {dollars(limit)}"
        fix = f"ask for less ({largest} costs {dollars(largest.usd_per_hour)}), or raise the limit"
        yield Finding.error(message, fix, where)
    elif planned.unknown:
        cause = planned.problem or f"AWS lists no price for {', '.join(map(str, planned.unknown))}"
        fix = "allow pricing:GetProducts" if planned.problem else "check that AWS sells that in this region"
        message = f"the limit of {dollars(limit)} an hour cannot be checked: {cause}"
        yield Finding.error(message, f"{fix}, or remove the limit", where)
