"""Whether an existing subnet and security group can hold the cluster."""

from collections.abc import Iterator, Sequence

from hyperpod.aws.routes import Record, is_open_to_itself, lets_through, table_of
from hyperpod.aws.vpc import subnet_in_another_zone
from hyperpod.config.instances import instance_facts
from hyperpod.config.model import Cluster
from hyperpod.config.subnets import addresses_needed, addresses_per_node
from hyperpod.errors import Finding
from hyperpod.preflight.account import Account

LUSTRE_PORTS = (range(988, 989), range(1018, 1024))
_PORTS = {"Lustre": LUSTRE_PORTS, "SSH": (range(22, 23),), "Slurm": (range(6817, 6820), range(32768, 61000))}
_DIRECTIONS = {"inbound": ("IpPermissions", "ingress"), "outbound": ("IpPermissionsEgress", "egress")}
_SUBNET, _GROUP = "network.subnet", "network.security_group"


def check_subnet(account: Account) -> Iterator[Finding]:
    cluster = account.cluster
    if not cluster.network.subnet:
        return
    if (subnet := account.subnet()) is None:
        message = f"there is no subnet {cluster.network.subnet} in {cluster.region}"
        yield Finding.error(message, "check the id, the region and the AWS profile", _SUBNET)
        return
    added = account.added_nodes()
    needed = sum(added.get(group.name, 0) * addresses_per_node(group.type) for group in cluster.groups)
    if (needed := needed if account.running() else addresses_needed(cluster)) > subnet["AvailableIpAddressCount"]:
        message = f"{subnet['SubnetId']} has {subnet['AvailableIpAddressCount']:,} free addresses, not {needed:,}"
        yield Finding.error(message, "use a larger subnet or fewer nodes; each network card takes one", _SUBNET)
    if cluster.accounting == "rds":
        subnet_in_another_zone(account.aws, subnet["SubnetId"])


def check_routes(account: Account) -> Iterator[Finding]:
    if (subnet := account.subnet()) is None:
        return
    table, in_vpc = table_of(account.aws, subnet), [{"Name": "vpc-id", "Values": [subnet["VpcId"]]}]
    endpoints = account.aws.items("ec2", "describe_vpc_endpoints", "VpcEndpoints", Filters=in_vpc)
    yield from judge_routes(subnet, table, list(endpoints))
    dns = account.aws.client("ec2").describe_vpc_attribute(VpcId=subnet["VpcId"], Attribute="enableDnsSupport")
    if not dns["EnableDnsSupport"]["Value"]:
        message = f"{subnet['VpcId']} has DNS support off, so nodes may not find FSx by its name"
        yield Finding.warning(message, "turn it on, unless your own DNS servers resolve that name", _SUBNET)


def judge_routes(subnet: Record, table: Record, endpoints: Sequence[Record]) -> Iterator[Finding]:
    name, working = subnet["SubnetId"], [route for route in table["Routes"] if route.get("State") != "blackhole"]
    way_out = next((route for route in working if route.get("DestinationCidrBlock") == "0.0.0.0/0"), None)
    reaches_s3 = any(
        endpoint["ServiceName"].endswith(".s3")
        and (table["RouteTableId"] in endpoint.get("RouteTableIds", ()) or endpoint.get("PrivateDnsEnabled"))
        for endpoint in endpoints
    )
    if subnet.get("MapPublicIpOnLaunch") or (way_out or {}).get("GatewayId", "").startswith("igw-"):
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
    reply, subnet = account.find("ec2", "describe_security_groups", GroupIds=[name]), account.subnet()
    if reply is None:
        message = f"there is no security group {name} in {account.cluster.region}"
        yield Finding.error(message, "check the id, the region and the AWS profile", _GROUP)
    elif subnet:
        yield from judge_group(account.cluster, reply["SecurityGroups"][0], subnet)


def judge_group(cluster: Cluster, group: Record, subnet: Record) -> Iterator[Finding]:
    name = group["GroupId"]
    if group["VpcId"] != subnet["VpcId"]:
        message = f"{name} belongs to {group['VpcId']}, and the subnet to {subnet['VpcId']}"
        yield Finding.error(message, "use a security group of the subnet's VPC", _GROUP)
        return
    efa = any(facts.efa_devices for g in cluster.groups if (facts := instance_facts(g.type)))
    for direction, (key, verb) in _DIRECTIONS.items():
        rules = group.get(key, ())
        broken = ["EFA"] if efa and not is_open_to_itself(rules, name) else []
        for user, spans in _PORTS.items():
            if not all(lets_through(rules, ports, [name], subnet["CidrBlock"]) for ports in spans):
                broken.append(user)
        if broken:
            fix = f"aws ec2 authorize-security-group-{verb} --group-id {name} --region {cluster.region}"
            fix += f" --ip-permissions 'IpProtocol=-1,UserIdGroupPairs=[{{GroupId={name}}}]'"
            yield Finding.error(f"{name} lacks the {direction} rule to itself for {', '.join(broken)}", fix, _GROUP)
    if not lets_through(group.get("IpPermissionsEgress", ()), range(443, 444), (), "0.0.0.0/0"):
        message = f"{name} does not let HTTPS out to everywhere, and nodes need it for S3"
        yield Finding.warning(message, "allow outbound TCP 443, unless narrower rules cover S3", _GROUP)
