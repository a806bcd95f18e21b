"""Questions about a network that is already there."""

from typing import Any

from hyperpod.aws.session import Aws
from hyperpod.errors import HyperPodError


def _subnet(aws: Aws, subnet_id: str) -> dict[str, Any]:
    return dict(aws.client("ec2").describe_subnets(SubnetIds=[subnet_id])["Subnets"][0])


def vpc_of(aws: Aws, subnet_id: str) -> str:
    return str(_subnet(aws, subnet_id)["VpcId"])


def zone_ids(aws: Aws) -> dict[str, str]:
    """Ids by name. Local and Wavelength zones have neither HyperPod nor FSx."""
    regular = [{"Name": "zone-type", "Values": ["availability-zone"]}]
    found = aws.client("ec2").describe_availability_zones(Filters=regular)["AvailabilityZones"]
    return {zone["ZoneName"]: zone["ZoneId"] for zone in found}


def second_zone(aws: Aws, zone: str) -> str:
    """The first other zone by name: a zone that AWS adds later comes last, so the answer stays."""
    return min(other for other in zone_ids(aws) if other != zone)


def subnet_in_another_zone(aws: Aws, subnet_id: str) -> str:
    own = _subnet(aws, subnet_id)
    siblings = aws.items("ec2", "describe_subnets", "Subnets", Filters=[{"Name": "vpc-id", "Values": [own["VpcId"]]}])
    others = [subnet["SubnetId"] for subnet in siblings if subnet["AvailabilityZone"] != own["AvailabilityZone"]]
    if not others:
        raise HyperPodError(
            f"RDS needs a subnet in a second zone, and {own['VpcId']} has none outside {own['AvailabilityZone']}",
            "add a small one, or use `accounting: local`",
        )
    return str(min(others))
