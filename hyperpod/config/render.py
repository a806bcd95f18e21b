"""What AWS's manual flow writes by hand, as pure functions of the cluster file and the deployed stack."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, cast

from hyperpod import names
from hyperpod.config.model import Cluster, Deployed, Group

if TYPE_CHECKING:
    from types_boto3_sagemaker import type_defs as sagemaker

    GroupRequest = sagemaker.ClusterInstanceGroupSpecificationTypeDef
ENTRY_SCRIPT = "on_create.sh"
PLACEHOLDER_MOUNT_NAME = "xxxxxxxx"
NODE_TYPES: dict[str, Literal["Controller", "Login", "Compute"]] = {
    "controller": "Controller",
    "login": "Login",
    "worker": "Compute",
}


def create_request(cluster: Cluster, deployed: Deployed) -> sagemaker.CreateClusterRequestTypeDef:
    tags = {**cluster.tags, names.CLUSTER_TAG: cluster.name}
    request: sagemaker.CreateClusterRequestTypeDef = {
        "ClusterName": cluster.name,
        "InstanceGroups": [_instance_group(group, cluster, deployed) for group in cluster.groups],
        "VpcConfig": {"SecurityGroupIds": [deployed.security_group], "Subnets": [deployed.subnet_id]},
        "NodeRecovery": "Automatic" if cluster.node_recovery else "None",
        "Tags": [{"Key": key, "Value": value} for key, value in sorted(tags.items())],
    }
    if cluster.setup == "managed":
        # AWS's pages disagree on the default. Merge neither fails on an edit to slurm.conf nor discards it.
        request["Orchestrator"] = {"Slurm": {"SlurmConfigStrategy": "Merge"}}
    return request


def _instance_group(group: Group, cluster: Cluster, deployed: Deployed) -> GroupRequest:
    scripts, managed = f"s3://{deployed.scripts_bucket}/{names.SCRIPTS_PREFIX}", cluster.setup == "managed"
    storage: list[sagemaker.ClusterInstanceStorageConfigTypeDef] = []
    if group.disk_gb:
        storage.append({"EbsVolumeConfig": {"VolumeSizeInGB": group.disk_gb}})
    if managed:
        mount = deployed.fsx_dns_name, deployed.fsx_mount_name
        storage.append({"FsxLustreConfig": {"DnsName": mount[0], "MountName": mount[1], "MountPath": names.MOUNT}})
    wanted: GroupRequest = {
        "InstanceGroupName": group.name,
        "InstanceType": cast("Any", group.type),  # AWS adds types
        "InstanceCount": group.count,
        "LifeCycleConfig": {"SourceS3Uri": scripts},
        "ExecutionRole": deployed.controller_role if group.role == "controller" else deployed.node_role,
        "ThreadsPerCore": group.threads_per_core or 0,
        "InstanceStorageConfigs": storage,
        "TrainingPlanArn": group.training_plan or "",
        "OnStartDeepHealthChecks": list(group.health_checks),
    }
    wanted["LifeCycleConfig"]["OnInitComplete" if managed else "OnCreate"] = ENTRY_SCRIPT
    if managed:
        wanted["SlurmConfig"] = {"NodeType": NODE_TYPES[group.role]}
    if managed and group.partition and group.role == "worker":
        wanted["SlurmConfig"] = {"NodeType": "Compute", "PartitionNames": [group.partition]}
    return cast("GroupRequest", {key: value for key, value in wanted.items() if value or key == "InstanceCount"})


def provisioning_parameters(cluster: Cluster, deployed: Deployed) -> dict[str, Any]:
    return slurm_layout(cluster.groups, deployed.fsx_dns_name, deployed.fsx_mount_name)


def slurm_layout(groups: Iterable[Group], fsx_dns_name: str, fsx_mount_name: str) -> dict[str, Any]:
    """provisioning_parameters.json from just what it depends on."""
    groups = list(groups)
    return {
        "version": "1.0.0",
        "workload_manager": "slurm",
        **{f"{role}_group": g.name for role in ("controller", "login") for g in groups if g.role == role},
        "worker_groups": [
            {"instance_group_name": group.name, "partition_name": group.partition}
            for group in groups
            if group.role == "worker"
        ],
        **({"fsx_dns_name": fsx_dns_name, "fsx_mountname": fsx_mount_name} if fsx_dns_name else {}),
    }


def env_vars(cluster: Cluster, deployed: Deployed) -> dict[str, str]:
    return {
        "AWS_REGION": cluster.region,
        "INSTANCES": next((group.type.removeprefix("ml.") for group in cluster.workers), ""),  # as AWS's script has it
        "VPC_ID": deployed.vpc_id,
        "SUBNET_ID": deployed.subnet_id,
        "PUBLIC_SUBNET_ID": deployed.public_subnet_id,
        "FSX_ID": deployed.fsx_id,
        "FSX_MOUNTNAME": deployed.fsx_mount_name,
        "SECURITY_GROUP": deployed.security_group,
        "ROLE": deployed.node_role,
        "ROLENAME": deployed.node_role.rpartition("/")[2],
        "BUCKET": deployed.scripts_bucket,
    }


def fsx_dns_name(fsx_id: str, region: str) -> str:
    return f"{fsx_id}.fsx.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


def placeholders(cluster: Cluster) -> Deployed:
    """Values of the right shape for what AWS has yet to choose; what the file names is used as it is."""
    zeros = "0" * 17
    fsx_id = cluster.fsx.id or f"fs-{zeros}"
    rds = cluster.accounting == "rds"
    return Deployed(
        vpc_id=f"vpc-{zeros}",
        subnet_id=cluster.network.subnet or f"subnet-{zeros}",
        public_subnet_id="" if cluster.network.subnet else f"subnet-{zeros}",
        security_group=cluster.network.security_group or f"sg-{zeros}",
        fsx_id=fsx_id,
        fsx_dns_name=fsx_dns_name(fsx_id, cluster.region),
        fsx_mount_name=PLACEHOLDER_MOUNT_NAME,
        controller_role="arn:aws:iam::000000000000:role/placeholder-controller",
        node_role="arn:aws:iam::000000000000:role/placeholder-node",
        scripts_bucket="placeholder-scripts",
        data_bucket="placeholder-data",
        database_endpoint="placeholder.invalid:3306" if rds else "",
        database_secret=f"arn:aws:secretsmanager:{cluster.region}:000000000000:secret:placeholder" if rds else "",
    )
