"""Whether an existing subnet and security group can hold the cluster."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from ipaddress import IPv4Network

from hyperpod.aws import shapes
from hyperpod.aws.network import in_vpc, subnet_in_another_zone, table_of, working_routes
from hyperpod.aws.session import if_exists, pages
from hyperpod.config.instances import instance_facts
from hyperpod.config.model import Cluster
from hyperpod.config.subnets import addresses_needed
from hyperpod.errors import Finding
from hyperpod.preflight.account import Account

LUSTRE_PORTS = (range(988, 989), range(1018, 1024))
_PORTS = {"Lustre": LUSTRE_PORTS, "SSH": (range(22, 23),), "Slurm": (range(6817, 6820), range(32768, 61000))}
_SUBNET, _GROUP = "network.subnet", "network.security_group"


def check_subnet(account: Account) -> Iterator[Finding]:
    cluster = account.cluster
    if not cluster.network.subnet:
        return
    if (subnet := account.subnet) is None:
        message = f"there is no subnet {cluster.network.subnet} in {cluster.region}"
        yield Finding.error(message, "check the id, the region and the AWS profile", _SUBNET)
        return
    if (needed := account.added_addresses if account.running else addresses_needed(cluster)) > subnet[
        "AvailableIpAddressCount"
    ]:
        message = f"{subnet['SubnetId']} has {subnet['AvailableIpAddressCount']:,} free addresses, not {needed:,}"
        yield Finding.error(message, "use a larger subnet or fewer nodes; each network card takes one", _SUBNET)
    if cluster.accounting == "rds":
        subnet_in_another_zone(account.aws, subnet["SubnetId"])


def check_routes(account: Account) -> Iterator[Finding]:
    if (subnet := account.subnet) is None:
        return
    listing = pages(account.aws.client("ec2").describe_vpc_endpoints, Filters=in_vpc(subnet["VpcId"]))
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
        message = f"there is no security group {name} in {account.cluster.region}"
        yield Finding.error(message, "check the id, the region and the AWS profile", _GROUP)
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
