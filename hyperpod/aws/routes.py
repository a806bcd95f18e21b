"""Where a subnet's traffic can go, and what its security groups let through."""

from collections.abc import Collection, Iterable, Mapping
from ipaddress import IPv4Network
from typing import Any

from hyperpod.aws.session import Aws

Record = Mapping[str, Any]  # as EC2 describes it


def table_of(aws: Aws, subnet: Record) -> Record:
    """Its own route table, or else the VPC's main one."""
    in_vpc = [{"Name": "vpc-id", "Values": [subnet["VpcId"]]}]
    tables = aws.items("ec2", "describe_route_tables", "RouteTables", Filters=in_vpc)
    users = {use.get("SubnetId") or use.get("Main"): table for table in tables for use in table["Associations"]}
    return dict(users.get(subnet["SubnetId"]) or users[True])


def routes_of(aws: Aws, subnet: Record) -> list[Record]:
    return [route for route in table_of(aws, subnet)["Routes"] if route.get("State") != "blackhole"]


def lets_through(rules: Iterable[Record], ports: range, groups: Collection[str], cidr: str) -> bool:
    """Whether every one of these TCP ports is open to a peer that is in those security groups and that range."""
    closed = set(ports)
    for rule in rules:
        by_group = any(pair.get("GroupId") in groups for pair in rule.get("UserIdGroupPairs", ()))
        ranges = (IPv4Network(entry["CidrIp"], strict=False) for entry in rule.get("IpRanges", ()))
        # What a prefix list holds is not known here, so it gets the benefit of the doubt.
        if by_group or rule.get("PrefixListIds") or any(map(IPv4Network(cidr).subnet_of, ranges)):
            if rule["IpProtocol"] == "-1":
                return True
            if rule["IpProtocol"] in ("tcp", "6"):
                closed -= set(range(rule["FromPort"], rule["ToPort"] + 1))
    return not closed


def is_open_to_itself(rules: Iterable[Record], group: str) -> bool:
    """EFA's demand. Its traffic is not IP, so no range of addresses, however wide, will do."""
    pairs = (pair for rule in rules if rule["IpProtocol"] == "-1" for pair in rule.get("UserIdGroupPairs", ()))
    return any(pair.get("GroupId") == group for pair in pairs)
