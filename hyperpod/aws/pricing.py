"""On-demand list prices from the Pricing API, remembered for a day."""

import json
import re
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from hyperpod.aws.session import Aws, explain_or_raise, pages
from hyperpod.home import Cache

HOURS_A_MONTH = 730  # AWS's own convention
KEEP_SECONDS = 24 * 3600
_API_REGION = "us-east-1"  # one of the few that serve the API; it knows the prices of all


class Rate(NamedTuple):
    """How to find one price. Filters also match look-alikes, such as reserved capacity; the usage type decides."""

    service: str
    filters: tuple[tuple[str, str], ...]
    usage: str  # a pattern for the usage type, without its region's prefix
    hours: int = 1  # that the listed price pays for


NAT_GATEWAY = Rate("AmazonEC2", (("productFamily", "NAT Gateway"),), "NatGateway-Hours")
PUBLIC_ADDRESS = Rate("AmazonVPC", (), "PublicIPv4:InUseAddress")
NODE_DISK = Rate("AmazonSageMaker", (("productFamily", "Storage"),), r"Cluster:VolumeUsage\.gp\d", HOURS_A_MONTH)
_MARIADB = (("databaseEngine", "MariaDB"), ("deploymentOption", "Single-AZ"))
DATABASE_DISK = Rate("AmazonRDS", (*_MARIADB, ("productFamily", "Database Storage")), "RDS:GP3-Storage", HOURS_A_MONTH)


def instance_rate(instance_type: str) -> Rate:
    filters = (("instanceType", f"{instance_type}-Cluster"),)
    return Rate("AmazonSageMaker", filters, re.escape(f"Cluster:{instance_type}"))


def lustre_rate(throughput: int | None, storage_type: str = "SSD") -> Rate:
    """For a GiB. Scratch file systems have no throughput to choose."""
    usage = rf"Storage\.{storage_type}\.{throughput}(\..+)?" if throughput else r"Storage(\.SSD)?"
    return Rate("AmazonFSx", (("fileSystemType", "Lustre"), ("productFamily", "Storage")), usage, HOURS_A_MONTH)


def database_rate(instance_class: str) -> Rate:
    return Rate("AmazonRDS", (*_MARIADB, ("instanceType", instance_class)), "InstanceUsage:.+")


def hourly_price(rate: Rate, products: Iterable[dict[str, Any]]) -> float | None:
    """The highest that matches, so that a free tier cannot hide a cost. A price of zero is a placeholder."""
    prices = [
        float(dimension["pricePerUnit"].get("USD", 0))
        for product in products
        if re.fullmatch(f"([A-Z0-9]+-)?{rate.usage}", product["product"]["attributes"].get("usagetype", ""))
        for term in product["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
    ]
    return max(prices, default=0) / rate.hours or None


class Prices:
    def __init__(self, aws: Aws) -> None:
        self._aws, self._cache = aws, Cache(f"prices-{aws.region}")
        self.problem = ""  # why the API could not be asked

    def hourly(self, rates: Iterable[Rate]) -> dict[Rate, float | None]:
        """Dollars an hour for one unit of each; None where AWS does not say."""
        keys, noted, now = {rate: json.dumps(rate) for rate in rates}, self._cache.read(), time.time()
        prices = {rate: noted[key][0] for rate, key in keys.items() if now - noted.get(key, (0, 0))[1] < KEEP_SECONDS}
        if lacking := [rate for rate in keys if rate not in prices]:
            with ThreadPoolExecutor(8) as pool:
                prices.update(zip(lacking, pool.map(self._ask, lacking), strict=True))
            self._cache.add({keys[rate]: (prices[rate], now) for rate in lacking if prices[rate]})
        return prices

    def _ask(self, rate: Rate) -> float | None:
        matches = (("regionCode", self._aws.region), *rate.filters)
        try:
            listing = pages(
                self._aws.client("pricing", _API_REGION).get_products,
                ServiceCode=rate.service,
                Filters=[{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in matches],
            )
            texts = (text for page in listing for text in page["PriceList"])
            return hourly_price(rate, map(json.loads, texts))
        except Exception as error:
            self.problem = explain_or_raise(error).message
            return None
