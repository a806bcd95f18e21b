"""A network, role and scripts made by hand, as AWS's workshop makes them: a home for clusters that are not ours."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hyperpod.sandbox.cloud.calls import Json

_TRUST = {"Effect": "Allow", "Principal": {"Service": "sagemaker.amazonaws.com"}, "Action": "sts:AssumeRole"}
_MANAGED_POLICY = "arn:aws:iam::aws:policy/AmazonSageMakerClusterInstanceRolePolicy"


@dataclass(frozen=True)
class Workshop:
    name: str
    subnet: str
    security_group: str
    role: str
    bucket: str

    def group(self, name: str, instance_type: str, count: int = 1) -> Json:
        scripts = {"SourceS3Uri": f"s3://{self.bucket}/src", "OnCreate": "on_create.sh"}
        size = {"InstanceType": instance_type, "InstanceCount": count}
        return {"InstanceGroupName": name, **size, "ExecutionRole": self.role, "LifeCycleConfig": scripts}

    def request(self, workers: int = 1, worker_type: str = "ml.g6e.12xlarge") -> Json:
        """For CreateCluster. The script only prints a line: upload your own over src/on_create.sh."""
        return {
            "ClusterName": self.name,
            "InstanceGroups": [self.group("head", "ml.c5.xlarge"), self.group("workers", worker_type, workers)],
            "VpcConfig": {"Subnets": [self.subnet], "SecurityGroupIds": [self.security_group]},
        }


def build_workshop(client: Callable[[str], Any], name: str, zone: str = "b", cidr: str = "10.1.0.0/17") -> Workshop:
    """`client` makes a boto3 client for a service."""
    ec2, iam, s3 = client("ec2"), client("iam"), client("s3")
    region, bucket = ec2.meta.region_name, f"sagemaker-{name}"
    vpc = ec2.create_vpc(CidrBlock=cidr)["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock=cidr, AvailabilityZone=region + zone)["Subnet"]["SubnetId"]
    table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
    ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)
    ec2.create_vpc_endpoint(VpcId=vpc, ServiceName=f"com.amazonaws.{region}.s3", RouteTableIds=[table])
    group = ec2.create_security_group(VpcId=vpc, GroupName=name, Description=name)["GroupId"]
    for authorize in (ec2.authorize_security_group_ingress, ec2.authorize_security_group_egress):
        authorize(GroupId=group, IpPermissions=[{"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}])

    role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=_policy(_TRUST))["Role"]["Arn"]
    iam.attach_role_policy(RoleName=name, PolicyArn=_MANAGED_POLICY)
    interfaces = {"Effect": "Allow", "Action": ["ec2:Describe*", "ec2:*NetworkInterface*"], "Resource": "*"}
    iam.put_role_policy(RoleName=name, PolicyName="vpc", PolicyDocument=_policy(interfaces))

    place = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
    s3.create_bucket(Bucket=bucket, **place)
    layout: Json = {"version": "1.0.0", "workload_manager": "slurm", "controller_group": "head"}
    layout["worker_groups"] = [{"instance_group_name": "workers", "partition_name": "dev"}]
    s3.put_object(Bucket=bucket, Key="src/provisioning_parameters.json", Body=json.dumps(layout).encode())
    s3.put_object(Bucket=bucket, Key="src/on_create.sh", Body=b"#!/bin/bash\necho set up by hand\n")
    return Workshop(name, subnet, group, role, bucket)


def _policy(statement: Json) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})
