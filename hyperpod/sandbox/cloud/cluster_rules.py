"""What HyperPod refuses: some of it in the reply to the request, and some only minutes later."""

import json
from collections import Counter
from collections.abc import Collection
from typing import Any

from hyperpod.config.instances import instance_facts
from hyperpod.config.subnets import addresses_per_node
from hyperpod.sandbox.cloud import network
from hyperpod.sandbox.cloud.calls import Call, Json, invalid
from hyperpod.sandbox.cloud.faults import FAILURES
from hyperpod.sandbox.cloud.mock import backend
from hyperpod.sandbox.cloud.policies import find_role, role_allows, trusts
from hyperpod.sandbox.cloud.state import Cloud, Cluster

_FIXED = ("InstanceType", "ExecutionRole", "ThreadsPerCore", "OverrideVpcConfig")
_VPC_ACTIONS = (
    "DescribeSubnets DescribeVpcs DescribeSecurityGroups DescribeDhcpOptions DescribeNetworkInterfaces "
    "CreateNetworkInterface CreateNetworkInterfacePermission DeleteNetworkInterface DeleteNetworkInterfacePermission"
)


def groups_by_name(groups: list[Json]) -> dict[str, Json]:
    for name, times in Counter(group["InstanceGroupName"] for group in groups).items():
        if times > 1:
            raise invalid(f"Instance group names must be unique: {name}")
    return {group["InstanceGroupName"]: group for group in groups}


def check_cluster(cloud: Cloud, call: Call, cluster: Cluster) -> None:
    if not cluster.groups:
        raise invalid("A cluster needs at least one instance group.")
    for group in cluster.groups.values():
        _check_group(group)
        _check_role(group["ExecutionRole"], in_vpc=bool(cluster.network(group)))
        _check_network(cluster, group)
        if plan := group.get("TrainingPlanArn"):
            _check_plan(group, (cloud.faults.get("training_plans", call) or {}).get(plan.rpartition("/")[2]))
    _check_topology(cluster)
    if any(cluster.groups[name]["InstanceCount"] == 0 for name in controller_groups(cluster)):
        raise invalid("The controller group needs at least one instance.")


def _check_group(group: Json) -> None:
    name, scripts = group["InstanceGroupName"], group.get("LifeCycleConfig")
    if "InstanceType" not in group:
        raise invalid(f"Instance group {name} needs an InstanceType.")
    facts = instance_facts(group["InstanceType"])
    if facts and group.get("ThreadsPerCore", 1) > facts.threads_per_core:
        raise invalid(f"{group['InstanceType']} does not support multithreading: ThreadsPerCore must be 1.")
    if scripts and (("OnCreate" in scripts) == ("OnInitComplete" in scripts) or "SourceS3Uri" not in scripts):
        raise invalid(f"LifeCycleConfig of {name} needs SourceS3Uri and one of OnCreate and OnInitComplete.")
    if "SlurmConfig" not in group and "OnCreate" not in (scripts or {}):
        raise invalid(f"Instance group {name} needs SlurmConfig, or LifeCycleConfig with OnCreate.")
    kinds = Counter(kind for storage in group.get("InstanceStorageConfigs", ()) for kind in storage)
    if any(len(storage) != 1 for storage in group.get("InstanceStorageConfigs", ())) or kinds["FsxLustreConfig"] > 1:
        raise invalid(f"Each of the InstanceStorageConfigs of {name} sets one kind of storage, and FSx only once.")
    if "OnStartDeepHealthChecks" in group and not network.is_accelerated(group["InstanceType"]):
        raise invalid(f"Deep health checks are not supported for {group['InstanceType']}.")


def _check_role(arn: str, in_vpc: bool) -> None:
    role = find_role(arn)
    if role is None or not trusts(role, "sagemaker.amazonaws.com"):
        raise invalid(f"SageMaker cannot assume the execution role {arn}.")
    missing = [f"ec2:{name}" for name in _VPC_ACTIONS.split() if in_vpc and not role_allows(arn, f"ec2:{name}")]
    if missing:
        raise invalid(f"Unable to retrieve subnets. Ensure that the execution role {arn} allows {', '.join(missing)}.")


def _check_network(cluster: Cluster, group: Json) -> None:
    config = cluster.network(group)
    mounts = any("EbsVolumeConfig" not in storage for storage in group.get("InstanceStorageConfigs", ()))
    if "VpcConfig" not in cluster.settings and (config or mounts):
        raise invalid("OverrideVpcConfig and FSx storage need the cluster's VpcConfig.")
    for subnet_id in config["Subnets"] if config else ():
        if not (subnet := network.find_subnet(cluster.region, subnet_id)):
            raise invalid(f"The subnet {subnet_id} does not exist.")
        if config and network.find_groups(cluster.region, config["SecurityGroupIds"], subnet) is None:
            raise invalid(f"The security groups {config['SecurityGroupIds']} are not all in the VPC of {subnet_id}.")


def _check_plan(group: Json, plan: Json | None) -> None:
    if plan is None:
        raise invalid(f"The training plan {group['TrainingPlanArn']} does not exist.")
    if plan["type"] != group["InstanceType"] or plan["count"] < group["InstanceCount"]:
        raise invalid(f"The training plan {group['TrainingPlanArn']} reserves {plan['count']} {plan['type']}.")


def _check_topology(cluster: Cluster) -> None:
    configs = [group["SlurmConfig"] for group in cluster.groups.values() if "SlurmConfig" in group]
    if not configs:
        return
    types = Counter(config["NodeType"] for config in configs)
    if len(configs) < len(cluster.groups) or types["Controller"] != 1 or types["Login"] > 1:
        raise invalid("Every group needs SlurmConfig, with exactly one Controller group and at most one Login group.")
    if any(bool(config.get("PartitionNames")) != (config["NodeType"] == "Compute") for config in configs):
        raise invalid("PartitionNames is required for Compute groups and not allowed for others.")


def updated_groups(cluster: Cluster, request: Json) -> dict[str, Json]:
    doomed = set(request.get("InstanceGroupsToDelete", ()))
    kept = [group for name, group in cluster.groups.items() if name not in doomed]
    groups = groups_by_name(request.get("InstanceGroups", kept))
    if wrong := (doomed - cluster.groups.keys()) | (doomed & groups.keys()) | (doomed & controller_groups(cluster)):
        raise invalid(f"These groups cannot be deleted (unknown, still listed, or the controller): {sorted(wrong)}")
    if missing := cluster.groups.keys() - groups.keys() - doomed:
        raise invalid(f"Existing groups must be in InstanceGroups or InstanceGroupsToDelete: {sorted(missing)}")
    for name, group in groups.items():
        if (old := cluster.groups.get(name)) is None:
            if group["InstanceCount"] == 0:
                raise invalid(f"The new instance group {name} needs at least one instance.")
            continue
        groups[name] = {key: old[key] for key in (*_FIXED, "SlurmConfig") if key in old} | group
        changed = [key for key in _FIXED if key in group and group[key] != with_defaults(old).get(key)]
        if "SlurmConfig" in old and old["SlurmConfig"]["NodeType"] != groups[name]["SlurmConfig"]["NodeType"]:
            changed.append("NodeType")
        if changed:
            raise invalid(f"Updating {', '.join(changed)} of the instance group {name} is not supported.")
    return groups


def with_defaults(group: Json) -> Json:
    facts = instance_facts(group["InstanceType"])
    return {"ThreadsPerCore": facts.threads_per_core if facts else 1} | group


def _script_file(group: Json, name: str) -> tuple[str, Any]:
    """Its ARN, and moto's object if there is one."""
    path = group["LifeCycleConfig"]["SourceS3Uri"].removeprefix("s3://").rstrip("/") + "/" + name
    bucket, _, key = path.partition("/")
    return f"arn:aws:s3:::{path}", backend("s3").get_object(bucket, key) if bucket in backend("s3").buckets else None


def _parameter_files(groups: Collection[Json]) -> list[bytes]:
    found = (_script_file(group, "provisioning_parameters.json")[1] for group in groups if "LifeCycleConfig" in group)
    return [file.value for file in found if file]


def controller_groups(cluster: Cluster) -> set[str]:
    named = {n for n, g in cluster.groups.items() if g.get("SlurmConfig", {}).get("NodeType") == "Controller"}
    try:
        named |= {json.loads(text)["controller_group"] for text in _parameter_files(cluster.groups.values())}
    except (ValueError, KeyError, TypeError):
        return named  # a broken file fails the cluster later, when the nodes read it
    return named & cluster.groups.keys()


def late_failure(cloud: Cloud, cluster: Cluster) -> str:
    """Why the nodes that the cluster lacks will not come up, as far as that is known without booting them."""
    groups = cluster.groups.values()
    if any("SlurmConfig" in group for group in groups) and _parameter_files(groups):
        return "The cluster configuration cannot include both SlurmConfig and provisioning_parameters.json."
    needed: Counter[Any] = Counter()
    for name, group in cluster.groups.items():
        if (lacking := group["InstanceCount"] - len(cluster.members(name))) <= 0:
            continue
        if config := cluster.network(group):
            subnet = network.find_subnet(cluster.region, config["Subnets"][0])
            needed[subnet] += lacking * addresses_per_node(group["InstanceType"])
            if failure := _network_failure(cloud, cluster, group, subnet, config["SecurityGroupIds"]):
                return failure
        if "LifeCycleConfig" in group and not _can_fetch_script(group):
            return FAILURES["no_logs"]
    if full := [subnet.id for subnet, count in needed.items() if count > subnet.available_ip_address_count]:
        return f"The subnet {full[0]} does not have enough free IP addresses."
    return ""


def _network_failure(cloud: Cloud, cluster: Cluster, group: Json, subnet: Any, group_ids: list[str]) -> str:
    security_groups = network.find_groups(cluster.region, group_ids, subnet) if subnet else None
    if security_groups is None:
        return "Unable to retrieve subnets and security groups."
    if not network.is_offered(cloud, group["InstanceType"], subnet.availability_zone, cluster.name):
        return FAILURES["capacity"]
    plan = (cloud.faults.get("training_plans", cluster.name) or {}).get(group.get("TrainingPlanArn", "").split("/")[-1])
    if plan and plan["zone"] != subnet.availability_zone:
        return "No subnets in the capacity AZ."
    facts = instance_facts(group["InstanceType"])
    if facts and facts.efa_devices and not all(map(network.allows_efa, security_groups)):
        return FAILURES["efa"]
    if "LifeCycleConfig" in group and not network.reaches_s3(cluster.region, subnet):
        return FAILURES["timeout"]
    return ""


def _can_fetch_script(group: Json) -> bool:
    scripts, role = group["LifeCycleConfig"], group["ExecutionRole"]
    arn, script = _script_file(group, scripts.get("OnCreate") or scripts["OnInitComplete"])
    bucket, _, prefix = scripts["SourceS3Uri"].removeprefix("s3://").partition("/")
    context = {"s3:prefix": prefix.rstrip("/") + "/"}
    may_list = role_allows(role, "s3:ListBucket", f"arn:aws:s3:::{bucket}", context)
    return script is not None and may_list and role_allows(role, "s3:GetObject", arn, context)
