"""Zones, subnets, routes and security groups that are already there."""

from hyperpod.aws import shapes
from hyperpod.aws.session import Aws, if_exists, pages
from hyperpod.errors import HyperPodError


def matching(name: str, *values: str) -> list[shapes.ec2.FilterTypeDef]:
    return [{"Name": name, "Values": list(values)}]


def find_subnet(aws: Aws, id: str | None) -> shapes.ec2.SubnetTypeDef | None:
    reply = if_exists(aws.client("ec2").describe_subnets, SubnetIds=[id]) if id else None
    return reply["Subnets"][0] if reply else None


def require_subnet(aws: Aws, id: str) -> shapes.ec2.SubnetTypeDef:
    return aws.client("ec2").describe_subnets(SubnetIds=[id])["Subnets"][0]


def zone_ids(aws: Aws) -> dict[str, str]:
    """Ids by name. Local and Wavelength zones have neither HyperPod nor FSx."""
    found = aws.client("ec2").describe_availability_zones(Filters=matching("zone-type", "availability-zone"))
    return {zone["ZoneName"]: zone["ZoneId"] for zone in found["AvailabilityZones"]}


def second_zone(aws: Aws, zone: str) -> str:
    """The first other zone by name: a zone that AWS adds later comes last, so the answer stays."""
    return min(other for other in zone_ids(aws) if other != zone)


def subnet_in_another_zone(aws: Aws, subnet_id: str) -> str:
    own = require_subnet(aws, subnet_id)
    listing = pages(aws.client("ec2").describe_subnets, Filters=matching("vpc-id", own["VpcId"]))
    siblings = (each for page in listing for each in page["Subnets"])
    others = [subnet["SubnetId"] for subnet in siblings if subnet["AvailabilityZone"] != own["AvailabilityZone"]]
    if not others:
        raise HyperPodError(
            f"RDS needs a subnet in a second zone, and {own['VpcId']} has none outside {own['AvailabilityZone']}",
            "add a small one, or use `accounting: local`",
        )
    return min(others)


def table_of(aws: Aws, subnet: shapes.ec2.SubnetTypeDef) -> shapes.ec2.RouteTableTypeDef:
    """Its own route table, or else the VPC's main one."""
    listing = pages(aws.client("ec2").describe_route_tables, Filters=matching("vpc-id", subnet["VpcId"]))
    tables = (table for page in listing for table in page["RouteTables"])
    users = {use.get("SubnetId") or use.get("Main"): table for table in tables for use in table["Associations"]}
    return users.get(subnet["SubnetId"]) or users[True]


def working_routes(table: shapes.ec2.RouteTableTypeDef) -> list[shapes.ec2.RouteTypeDef]:
    return [route for route in table["Routes"] if route.get("State") != "blackhole"]


def list_interfaces(aws: Aws, vpc: str | None = None) -> list[shapes.ec2.NetworkInterfaceTypeDef]:
    listing = pages(
        aws.client("ec2").describe_network_interfaces, Filters=matching("vpc-id", vpc) if vpc else [], MaxResults=1000
    )
    return [interface for page in listing for interface in page["NetworkInterfaces"]]
