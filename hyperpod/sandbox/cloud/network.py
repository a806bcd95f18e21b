"""EC2: what each zone offers, the interfaces that other services put in a subnet, and what those block."""

import ipaddress
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hyperpod.sandbox.cloud.calls import AwsError, Call, Json, Reply, page, xml_reply
from hyperpod.sandbox.cloud.mock import backend, forward
from hyperpod.sandbox.cloud.models import instance_types
from hyperpod.sandbox.cloud.state import Cloud, Service

_FOREIGN = "Interface of a notebook that this cluster does not own"


class Ec2(Service):
    def describe_instance_type_offerings(self, call: Call) -> Reply:
        kind, filters = call.params.get("LocationType", "region"), _filters(call.params)
        place = {"availability-zone": "name", "availability-zone-id": "zone_id", "region": "region_name"}[kind]
        types = [name.removeprefix("ml.") for name in instance_types()]
        offers = {
            (name, getattr(zone, place))
            for zone in zones(call.region)
            for name in types
            if name in filters.get("instance-type", types)
            and getattr(zone, place) in filters.get("location", [getattr(zone, place)])
            and is_offered(self.cloud, name, zone.name, call)
        }
        listed = page(call, "offers", sorted(offers))
        items = "".join(
            f"<item><instanceType>{name}</instanceType><locationType>{kind}</locationType>"
            f"<location>{location}</location></item>"
            for name, location in listed["offers"]
        )
        token = f"<nextToken>{listed['NextToken']}</nextToken>" if "NextToken" in listed else ""
        body = f"<instanceTypeOfferingSet>{items}</instanceTypeOfferingSet>{token}"
        tag = "DescribeInstanceTypeOfferingsResponse"
        return xml_reply(f"<{tag}>{body}</{tag}>")

    def describe_network_interfaces(self, call: Call) -> None:
        self._follow_foreign_switch(call)

    def delete_subnet(self, call: Call) -> None:
        subnet = call.params.get("SubnetId")
        self._refuse_if(call, lambda eni: eni.subnet.id == subnet, f"The subnet '{subnet}' has dependencies")

    def delete_security_group(self, call: Call) -> None:
        group = call.params.get("GroupId")
        message = f"resource {group} has a dependent object"
        self._refuse_if(call, lambda eni: any(g.id == group for g in eni.group_set), message)

    def delete_network_interface(self, call: Call) -> None:
        eni = backend("ec2", call.region).enis.get(call.params.get("NetworkInterfaceId"))
        if eni and eni.status == "in-use":
            raise AwsError("InvalidNetworkInterface.InUse", f"Network interface '{eni.id}' is currently in use.")

    def create_nat_gateway(self, call: Call) -> Reply:
        """moto gives a gateway an ordinary interface, and leaves it behind."""
        reply = forward(call)
        for name in re.findall(r"<natGatewayId>(.*?)<", reply.body.decode()):
            eni = backend("ec2", call.region).nat_gateways[name]._eni
            eni.interface_type, eni.description = "nat_gateway", f"Interface for NAT Gateway {name}"
            eni.status, eni.requester_managed, eni._group_set = "in-use", True, []
        return reply

    def delete_nat_gateway(self, call: Call) -> None:
        ec2 = backend("ec2", call.region)
        if not (gateway := ec2.nat_gateways.get(name := call.params.get("NatGatewayId"))):
            raise AwsError("NatGatewayNotFound", f"The Nat Gateway {name} was not found")
        for address in [address for address in ec2.addresses if address.eni is gateway._eni]:
            ec2.disassociate_address(association_id=address.association_id)
        remove_interfaces(call.region, [gateway._eni.id])

    def release_address(self, call: Call) -> None:
        name = call.params.get("AllocationId")
        if any(address.eni and address.allocation_id == name for address in backend("ec2", call.region).addresses):
            raise AwsError("InvalidIPAddress.InUse", f"Address {name} is in use.")

    def detach_internet_gateway(self, call: Call) -> None:
        vpc = call.params.get("VpcId")
        if any(address.eni and address.eni.subnet.vpc_id == vpc for address in backend("ec2", call.region).addresses):
            raise AwsError("DependencyViolation", f"Network {vpc} has some mapped public address(es).")

    def _refuse_if(self, call: Call, blocks: Callable[[Any], bool], message: str) -> None:
        self._follow_foreign_switch(call)
        if any(map(blocks, backend("ec2", call.region).enis.values())):
            raise AwsError("DependencyViolation", f"{message} and cannot be deleted.")

    def _follow_foreign_switch(self, call: Call) -> None:
        for eni in list(backend("ec2", call.region).enis.values()):
            if eni.description == _FOREIGN and not self.cloud.faults.get(
                "foreign_interface", self.cloud.owners[eni.id]
            ):
                remove_interfaces(call.region, [eni.id])


def _filters(params: Json) -> dict[str, list[str]]:
    names = {key.removesuffix("Name"): name for key, name in params.items() if key.endswith(".Name")}
    return {name: [v for key, v in params.items() if key.startswith(f"{at}Value.")] for at, name in names.items()}


def zones(region: str) -> list[Any]:
    return list(backend("ec2", region).describe_availability_zones())


def is_offered(cloud: Cloud, instance_type: str, zone: str, about: Call | str) -> bool:
    lacking = cloud.faults.get("zones_without_gpus", about)
    if lacking is None:
        lacking = [zones(zone[:-1])[-1].name]
    return zone not in lacking or not is_accelerated(instance_type)


def is_accelerated(instance_type: str) -> bool:
    return instance_type.removeprefix("ml.").startswith(("g", "p", "trn", "inf"))


def find_subnet(region: str, subnet_id: str) -> Any:
    return next((zone[subnet_id] for zone in backend("ec2", region).subnets.values() if subnet_id in zone), None)


def find_groups(region: str, ids: Iterable[str], subnet: Any) -> list[Any] | None:
    """None unless all of them exist, in the subnet's VPC."""
    groups = [backend("ec2", region).get_security_group_from_id(group_id) for group_id in ids]
    return groups if all(group and group.vpc_id == subnet.vpc_id for group in groups) else None


def allows_efa(group: Any) -> bool:
    """All protocols to and from the group itself. An open CIDR does not do."""
    return all(
        any(rule.ip_protocol == "-1" and rule.source_group.get("GroupId") == group.id for rule in rules)
        for rules in (group.ingress_rules, group.egress_rules)
    )


def allows_lustre(groups: Sequence[Any], subnet: Any) -> bool:
    def passes(rule: Any) -> bool:
        cidr = rule.ip_range.get("CidrIp")
        peer = rule.source_group.get("GroupId") in [group.id for group in groups]
        peer = peer or bool(cidr and subnet.cidr.subnet_of(ipaddress.ip_network(cidr, strict=False)))
        return peer and (
            rule.ip_protocol == "-1" or (rule.ip_protocol == "tcp" and rule.from_port <= 988 <= rule.to_port)
        )

    inbound, outbound = [r for g in groups for r in g.ingress_rules], [r for g in groups for r in g.egress_rules]
    return any(map(passes, inbound)) and any(map(passes, outbound))


def reaches_s3(region: str, subnet: Any) -> bool:
    ec2 = backend("ec2", region)
    tables = [table for table in ec2.route_tables.values() if table.vpc_id == subnet.vpc_id]
    own = [t for t in tables if subnet.id in t._associations.values()] or [t for t in tables if t.main_association_id]
    endpoints = [e for e in ec2.vpc_end_points.values() if e.service_name.endswith(".s3") and e.state == "available"]
    by_endpoint = any(table.id in (endpoint.route_table_ids or ()) for table in own for endpoint in endpoints)
    return by_endpoint or any(route.nat_gateway for table in own for route in table.routes)


def add_interface(subnet: Any, groups: Sequence[str], description: str, address: str = "", addresses: int = 1) -> str:
    """One interface stands for all of a node's network cards, and holds an address for each."""
    eni = subnet.ec2_backend.create_network_interface(subnet, address, group_ids=list(groups), description=description)
    eni.status, eni.requester_managed = "in-use", True
    eni.private_ip_addresses += [{"Primary": False, "PrivateIpAddress": eni.private_ip_address}] * (addresses - 1)
    return str(eni.id)


def add_foreign_interface(cloud: Cloud, region: str, network: Json, cluster: str) -> None:
    subnet = find_subnet(region, network["Subnets"][0])
    cloud.owners[add_interface(subnet, network["SecurityGroupIds"], _FOREIGN)] = cluster


def remove_interfaces(region: str, interfaces: Iterable[str]) -> None:
    for interface in interfaces:
        backend("ec2", region).enis.pop(interface, None)
