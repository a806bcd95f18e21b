"""What AWS's manual flow writes by hand, as pure functions of the cluster file and the deployed stack."""

from collections.abc import Iterable
from typing import Any

from hyperpod import names
from hyperpod.config.model import Cluster, Deployed, Group

ENTRY_SCRIPT = "on_create.sh"
PLACEHOLDER_MOUNT_NAME = "xxxxxxxx"
NODE_TYPES = {"controller": "Controller", "login": "Login", "worker": "Compute"}


def create_request(cluster: Cluster, deployed: Deployed) -> dict[str, Any]:
    tags = {**cluster.tags, names.CLUSTER_TAG: cluster.name}
    request: dict[str, Any] = {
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


def _instance_group(group: Group, cluster: Cluster, deployed: Deployed) -> dict[str, Any]:
    managed = cluster.setup == "managed"
    storage: list[dict[str, Any]] = [{"EbsVolumeConfig": {"VolumeSizeInGB": group.disk_gb}}] if group.disk_gb else []
    if managed:
        mount = {"DnsName": deployed.fsx_dns_name, "MountName": deployed.fsx_mount_name, "MountPath": names.MOUNT}
        storage.append({"FsxLustreConfig": mount})
    partitions = {"PartitionNames": [group.partition]} if group.role == "worker" else {}
    optional = {
        "ThreadsPerCore": group.threads_per_core,
        "InstanceStorageConfigs": storage,
        "TrainingPlanArn": group.training_plan,
        "OnStartDeepHealthChecks": list(group.health_checks),
        "SlurmConfig": {"NodeType": NODE_TYPES[group.role], **partitions} if managed else None,
    }
    return {
        "InstanceGroupName": group.name,
        "InstanceType": group.type,
        "InstanceCount": group.count,
        "LifeCycleConfig": {
            "SourceS3Uri": f"s3://{deployed.scripts_bucket}/{names.SCRIPTS_PREFIX}",
            "OnInitComplete" if managed else "OnCreate": ENTRY_SCRIPT,
        },
        "ExecutionRole": deployed.controller_role if group.role == "controller" else deployed.node_role,
        **{key: value for key, value in optional.items() if value},
    }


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
