"""Where the cluster goes: its zone, and an existing subnet and security group. An offer is no promise of capacity."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Network
from typing import NamedTuple

from hyperpod.aws import shapes
from hyperpod.aws.network import find_subnet, matching, subnet_in_another_zone, table_of, working_routes, zone_ids
from hyperpod.aws.session import Aws, if_exists, is_denied, pages
from hyperpod.config.instances import instance_facts
from hyperpod.config.model import Cluster
from hyperpod.config.subnets import addresses_needed
from hyperpod.errors import Finding, FindingsError
from hyperpod.preflight.account import Account

Offers = Mapping[str, Collection[str]]  # the zones of each instance type
LUSTRE_PORTS = (range(988, 989), range(1018, 1024))
_PORTS = {"Lustre": LUSTRE_PORTS, "SSH": (range(22, 23),), "Slurm": (range(6817, 6820), range(32768, 61000))}
_SUBNET, _GROUP = "network.subnet", "network.security_group"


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
    wanted = matching("instance-type", *sorted(name.removeprefix("ml.") for name in types))
    describe = aws.client("ec2").describe_instance_type_offerings
    for page in pages(describe, LocationType="availability-zone", Filters=wanted):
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


def check_subnet(account: Account) -> Iterator[Finding]:
    cluster = account.cluster
    if not cluster.network.subnet:
        return
    if (subnet := account.subnet) is None:
        yield account.lacks(f"subnet {cluster.network.subnet}", _SUBNET)
        return
    needed = account.added_addresses if account.running else addresses_needed(cluster)
    if needed > subnet["AvailableIpAddressCount"]:
        message = f"{subnet['SubnetId']} has {subnet['AvailableIpAddressCount']:,} free addresses, not {needed:,}"
        yield Finding.error(message, "use a larger subnet or fewer nodes; each network card takes one", _SUBNET)
    if cluster.accounting == "rds":
        subnet_in_another_zone(account.aws, subnet["SubnetId"])


def check_routes(account: Account) -> Iterator[Finding]:
    if (subnet := account.subnet) is None:
        return
    listing = pages(account.aws.client("ec2").describe_vpc_endpoints, Filters=matching("vpc-id", subnet["VpcId"]))
    endpoints = [endpoint for page in listing for endpoint in page["VpcEndpoints"]]
    yield from judge_routes(subnet, table_of(account.aws, subnet), endpoints)
    dns = account.aws.client("ec2").describe_vpc_attribute(VpcId=subnet["VpcId"], Attribute="enableDnsSupport")
    if not dns["EnableDnsSupport"]["Value"]:
        message = f"{subnet['VpcId']} has DNS support off, so nodes may not find FSx by its name"
        yield Finding.warning(message, "turn it on, unless your own DNS servers resolve that name", _SUBNET)


def judge_routes(
    subnet: shapes.ec2.SubnetTypeDef,
    table: shapes.ec2.RouteTableTypeDef,
    endpoints: Sequence[shapes.ec2.VpcEndpointTypeDef],
) -> Iterator[Finding]:
    name, working = subnet["SubnetId"], working_routes(table)
    way_out = next((route for route in working if route.get("DestinationCidrBlock") == "0.0.0.0/0"), None)
    reaches_s3 = any(
        endpoint["ServiceName"].endswith(".s3")
        and (table["RouteTableId"] in endpoint.get("RouteTableIds", ()) or endpoint.get("PrivateDnsEnabled"))
        for endpoint in endpoints
    )
    if subnet.get("MapPublicIpOnLaunch") or (way_out and way_out.get("GatewayId", "").startswith("igw-")):
        message = f"{name} is a public subnet; HyperPod's nodes have no public address, and would reach nothing"
        yield Finding.error(message, "use a private subnet that has a route to a NAT gateway", _SUBNET)
    elif not way_out and not reaches_s3:
        message = f"{name} has no route to S3, so nodes could not fetch their scripts"
        yield Finding.error(message, f"add a NAT gateway or an S3 endpoint to {table['RouteTableId']}", _SUBNET)
    elif not way_out:
        message = f"{name} reaches S3 but not the internet, so jobs cannot download models or images"
        yield Finding.warning(message, "add a NAT gateway, or an endpoint for each service that you use", _SUBNET)


def check_security_group(account: Account) -> Iterator[Finding]:
    if not (name := account.cluster.network.security_group):
        return
    reply, subnet = if_exists(account.aws.client("ec2").describe_security_groups, GroupIds=[name]), account.subnet
    if reply is None:
        yield account.lacks(f"security group {name}", _GROUP)
    elif subnet:
        yield from judge_group(account.cluster, reply["SecurityGroups"][0], subnet)


def judge_group(
    cluster: Cluster, group: shapes.ec2.SecurityGroupTypeDef, subnet: shapes.ec2.SubnetTypeDef
) -> Iterator[Finding]:
    name = group["GroupId"]
    if group["VpcId"] != subnet["VpcId"]:
        message = f"{name} belongs to {group['VpcId']}, and the subnet to {subnet['VpcId']}"
        yield Finding.error(message, "use a security group of the subnet's VPC", _GROUP)
        return
    efa = any(facts.efa_devices for g in cluster.groups if (facts := instance_facts(g.type)))
    inbound, outbound = group.get("IpPermissions", []), group.get("IpPermissionsEgress", [])
    for direction, verb, rules in (("inbound", "ingress", inbound), ("outbound", "egress", outbound)):
        broken = ["EFA"] if efa and not is_open_to_itself(rules, name) else []
        for user, spans in _PORTS.items():
            if not all(lets_through(rules, ports, [name], subnet["CidrBlock"]) for ports in spans):
                broken.append(user)
        if broken:
            fix = f"aws ec2 authorize-security-group-{verb} --group-id {name} --region {cluster.region}"
            fix += f" --ip-permissions 'IpProtocol=-1,UserIdGroupPairs=[{{GroupId={name}}}]'"
            yield Finding.error(f"{name} lacks the {direction} rule to itself for {', '.join(broken)}", fix, _GROUP)
    if not lets_through(outbound, range(443, 444), (), "0.0.0.0/0"):
        message = f"{name} does not let HTTPS out to everywhere, and nodes need it for S3"
        yield Finding.warning(message, "allow outbound TCP 443, unless narrower rules cover S3", _GROUP)


def lets_through(
    rules: Iterable[shapes.ec2.IpPermissionOutputTypeDef], ports: range, groups: Collection[str], cidr: str
) -> bool:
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


def is_open_to_itself(rules: Iterable[shapes.ec2.IpPermissionOutputTypeDef], group: str) -> bool:
    """EFA's demand. Its traffic is not IP, so no range of addresses, however wide, will do."""
    pairs = (pair for rule in rules if rule["IpProtocol"] == "-1" for pair in rule.get("UserIdGroupPairs", ()))
    return any(pair.get("GroupId") == group for pair in pairs)
