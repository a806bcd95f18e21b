"""A VPC whose nodes reach out but cannot be reached."""

import pulumi
import pulumi_aws as aws

from hyperpod.config.subnets import plan_subnets
from hyperpod.deployment.admission import NODES_SUBNET

from .context import Context, Part

_ANYWHERE = "0.0.0.0/0"


class Network(Part):
    """The subnets and security group are made at once. The way out takes minutes, and is added by `connect`."""

    def __init__(self, context: Context) -> None:
        super().__init__("Network", context)
        cidrs = plan_subnets(context.cluster)
        self.vpc = aws.ec2.Vpc(
            **self.own("vpc"),
            cidr_block=context.cluster.network.cidr,
            enable_dns_support=True,
            enable_dns_hostnames=True,
        )
        self.public = self.subnet("public", cidrs.public, context.zone)
        self.private = self.subnet(NODES_SUBNET, cidrs.private, context.zone)
        self.security_group = aws.ec2.SecurityGroup(
            **self.own("nodes"),
            name_prefix=context.prefix("nodes"),
            description="HyperPod nodes and FSx: open to each other, closed to the outside",
            vpc_id=self.vpc.id,
            # EFA needs the rule to itself in both directions; the open way out does not replace it.
            # Inline, so that whatever waits for the group also waits for its rules.
            ingress=[{"protocol": "-1", "from_port": 0, "to_port": 0, "self": True}],
            egress=[{"protocol": "-1", "from_port": 0, "to_port": 0, "self": True, "cidr_blocks": [_ANYWHERE]}],
        )
        self.gateway = aws.ec2.InternetGateway(**self.own("internet"), vpc_id=self.vpc.id)
        self.address = aws.ec2.Eip(**self.own("nat"), domain="vpc")
        self.foundation = (self.public, self.private, self.security_group, self.gateway, self.address)
        self.register_outputs({})

    def subnet(self, part: str, cidr: str, zone: str) -> "aws.ec2.Subnet":
        return aws.ec2.Subnet(**self.own(part), vpc_id=self.vpc.id, cidr_block=cidr, availability_zone=zone)

    def connect(self, guard: pulumi.Resource) -> list[pulumi.Resource]:
        """Add NAT, routes and the S3 endpoint, and return what a node needs before it boots."""
        nat = aws.ec2.NatGateway(**self.own("nat", guard), allocation_id=self.address.id, subnet_id=self.public.id)
        _, public = self._route("public", self.public, {"cidr_block": _ANYWHERE, "gateway_id": self.gateway.id})
        table, private = self._route(NODES_SUBNET, self.private, {"cidr_block": _ANYWHERE, "nat_gateway_id": nat.id})
        endpoint = aws.ec2.VpcEndpoint(
            **self.own("s3"),
            vpc_id=self.vpc.id,
            service_name=f"com.amazonaws.{self._context.scope.region}.s3",
            vpc_endpoint_type="Gateway",
            route_table_ids=[table.id],
        )
        return [public, private, endpoint]

    def _route(
        self, part: str, subnet: "aws.ec2.Subnet", route: "aws.ec2.RouteTableRouteArgsDict"
    ) -> tuple["aws.ec2.RouteTable", pulumi.Resource]:
        name = f"{self._prefix}-{part}"
        table = aws.ec2.RouteTable(**self.own(part), vpc_id=self.vpc.id, routes=[route])
        return table, aws.ec2.RouteTableAssociation(name, subnet_id=subnet.id, route_table_id=table.id, opts=self.child)
