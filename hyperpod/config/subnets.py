"""Subnet arithmetic."""

from ipaddress import IPv4Network
from typing import NamedTuple

from hyperpod.config.instances import instance_facts
from hyperpod.config.model import Cluster

RESERVED_ADDRESSES = 5  # AWS keeps these in every subnet
PREFIX_LENGTHS = range(16, 27)  # a VPC is at most a /16, and half of a /26 just holds two of AWS's smallest subnets


class Subnets(NamedTuple):
    public: str
    private: str
    spare: str  # RDS demands a subnet in a second zone


def plan_subnets(cluster: Cluster) -> Subnets:
    """A cluster can never change its subnet, so the nodes get half the VPC whatever their number today."""
    vpc = IPv4Network(cluster.network.cidr)
    lower, upper = vpc.subnets()
    small = lower.subnets(new_prefix=min(vpc.prefixlen + 8, 28))
    return Subnets(public=str(next(small)), private=str(upper), spare=str(next(small)))


def addresses_per_node(instance_type: str) -> int:
    facts = instance_facts(instance_type)
    return max(facts.efa_devices, 1) if facts else 1


def addresses_needed(cluster: Cluster) -> int:
    """Free addresses that the private subnet must have, apart from those that AWS reserves."""
    nodes = sum(group.count * addresses_per_node(group.type) for group in cluster.groups)
    # AWS does not publish FSx's number of servers. Allow one for each 1,200 GiB and two for metadata.
    servers = 0 if cluster.fsx.id else 2 + cluster.fsx.size_gib // 1200
    return nodes + servers + (cluster.accounting == "rds")
