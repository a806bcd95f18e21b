from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperpod.aws import pricing
from hyperpod.config.model import Cluster, Group
from hyperpod.cost.estimate import Estimate, Item, buys_more, check_limit, cluster_items, planned_items
from hyperpod.home import Cache, home


def product(usage, *usd):
    dimensions = {str(tier): {"pricePerUnit": {"USD": str(amount)}} for tier, amount in enumerate(usd)}
    return {
        "product": {"attributes": {"usagetype": usage}},
        "terms": {"OnDemand": {"t": {"priceDimensions": dimensions}}},
    }


@pytest.mark.parametrize(
    ("rate", "products", "expected"),
    [
        (pricing.instance_rate("ml.p5.48xlarge"), [product("USW2-Cluster:ml.p5.48xlarge", 66)], 66),
        (pricing.instance_rate("ml.p5.48xlarge"), [product("USW2-Cluster:ml.p5.48xlarge-Reserved", 40)], None),
        (pricing.instance_rate("ml.p5.48xlarge"), [product("USW2-Cluster:ml.p5.48xlarge", 0)], None),
        (pricing.NAT_GATEWAY, [product("NatGateway-Hours", 0, 0.045), product("EU-NatGateway-Bytes", 9)], 0.045),
        (pricing.lustre_rate(100), [product("USE1-Storage.SSD.1000", 730), product("USE1-Storage.SSD.100", 365)], 0.5),
    ],
)
def test_only_the_right_product_gives_a_price(rate, products, expected):
    assert pricing.hourly_price(rate, products) == expected


def sized(workers):
    groups = Group("head", "controller", "ml.c5.xlarge"), Group("gpu", "worker", "ml.p5.48xlarge", workers, 500)
    return Cluster("t", "us-west-2", groups)


@given(st.integers(0, 1000), st.integers(0, 1000))
def test_a_change_buys_more_exactly_when_a_count_rises(before, after):
    assert buys_more(planned_items(sized(after)), planned_items(sized(before))) == (after > before)


def test_growing_the_file_system_buys_more():
    larger = replace(sized(1), fsx=replace(sized(1).fsx, size_gib=2400))
    assert buys_more(planned_items(larger), planned_items(sized(1)))


@pytest.mark.parametrize(("status", "expected"), [("Updating", 8), ("Failed", 2)])
def test_nodes_on_their_way_are_priced_unless_the_cluster_failed(live, status, expected):
    group = {"InstanceGroupName": "gpu", "InstanceType": "ml.p5.48xlarge", "CurrentCount": 2, "TargetCount": 8}
    [item] = cluster_items(live([group], ClusterStatus=status))
    assert item.quantity == expected


@pytest.mark.parametrize(
    ("prices", "limit", "expected"),
    [
        ([0.1, 0.2], 0.3, None),
        ([19, 2], 20, "$21.00"),
        ([1, None], 20, "no price"),
        ([30, None], 20, "at least $30.00"),
    ],
)
def test_the_limit_passes_only_a_known_total_within_it(prices, limit, expected):
    messages = [
        f.message for f in check_limit(Estimate(tuple(Item("x", "", None, usd_per_hour=p) for p in prices)), limit)
    ]
    assert expected in messages[0] if expected else not messages


@pytest.mark.parametrize("content", [b"", b"[1]", b'{"version": 2, "entries": {"a": 1}}', b"\xff"])
def test_a_damaged_or_newer_cache_is_empty_and_is_replaced(content):
    cache = Cache("damaged")
    cache.add({})
    (home() / "cache" / "damaged.json").write_bytes(content)
    cache.add({"b": 2})
    assert cache.read() == {"b": 2}
