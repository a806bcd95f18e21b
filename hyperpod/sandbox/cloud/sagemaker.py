"""HyperPod's API."""

import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from hyperpod.aws.session import tag_list, tag_values
from hyperpod.sandbox.cloud import network
from hyperpod.sandbox.cloud.calls import AwsError, Call, Json, invalid, page
from hyperpod.sandbox.cloud.cluster_rules import (
    check_cluster,
    controller_groups,
    groups_by_name,
    updated_groups,
    with_defaults,
)
from hyperpod.sandbox.cloud.provisioning import Provisioning
from hyperpod.sandbox.cloud.quotas import enforce_quotas
from hyperpod.sandbox.cloud.state import Cluster, Instance, Service

_SETTINGS = ("VpcConfig", "NodeRecovery", "Orchestrator", "NodeProvisioningMode")


class SageMaker(Service):
    def create_cluster(self, call: Call) -> Json:
        name = call.params["ClusterName"]
        if any(cluster.name == name for cluster in self._clusters(call)):
            raise AwsError("ResourceInUse", f"A cluster with the name {name} already exists.")
        settings = {"NodeRecovery": "Automatic"} | _settings(call)
        groups, tags = groups_by_name(call.params.get("InstanceGroups", [])), tag_values(call.params.get("Tags", []))
        cluster = Cluster(name, call.arn(f"cluster/{secrets.token_hex(6)}"), settings, groups, tags)
        check_cluster(self.cloud, call, cluster)
        enforce_quotas(self.cloud, call, groups.values(), name)
        self.cloud.clusters[cluster.id], self.cloud.owners[cluster.id] = cluster, name
        self.cloud.later(Provisioning(self.cloud, cluster).create)
        return {"ClusterArn": cluster.arn}

    def update_cluster(self, call: Call) -> Json:
        cluster = self._find(call, "InService")
        groups = updated_groups(cluster, call.params)
        check_cluster(self.cloud, call, replace(cluster, groups=groups))
        enforce_quotas(self.cloud, call, groups.values(), cluster.name)
        cluster.former_groups, cluster.groups = cluster.groups, groups
        cluster.status, cluster.failure = "Updating", ""
        cluster.settings |= _settings(call)
        self.cloud.later(Provisioning(self.cloud, cluster).update)
        return {"ClusterArn": cluster.arn}

    def delete_cluster(self, call: Call) -> Json:
        cluster = self._find(call, "InService", "Failed")
        cluster.status = "Deleting"
        self.cloud.later(Provisioning(self.cloud, cluster).delete)
        return {"ClusterArn": cluster.arn}

    def describe_cluster(self, call: Call) -> Json:
        cluster = self._find(call)
        running = Counter(instance.node.group for instance in cluster.instances if instance.status == "Running")
        groups = [_describe_group(cluster, group, running[name]) for name, group in cluster.groups.items()]
        failure = {"FailureMessage": cluster.failure} if cluster.failure else {}
        return _summary(cluster) | cluster.settings | failure | {"InstanceGroups": groups}

    def list_clusters(self, call: Call) -> Json:
        part = call.params.get("NameContains", "")
        return page(call, "ClusterSummaries", [_summary(c) for c in self._clusters(call) if part in c.name])

    def list_cluster_nodes(self, call: Call) -> Json:
        cluster, part = self._find(call), call.params.get("InstanceGroupNameContains", "")
        listed = page(call, "ClusterNodeSummaries", [i for i in cluster.instances if part in i.node.group])
        summaries = [_node_summary(cluster, instance) for instance in listed["ClusterNodeSummaries"]]
        return {"NextToken": ""} | listed | {"ClusterNodeSummaries": summaries}

    def describe_cluster_node(self, call: Call) -> Json:
        cluster, wanted = self._find(call), call.params.get("NodeId")
        instance = next((i for i in cluster.instances if i.node.instance_id == wanted), None)
        if instance is None:
            raise AwsError("ResourceNotFound", f"The node {wanted} was not found in the cluster {cluster.name}.")
        group = with_defaults(cluster.group(instance.node.group))
        details: Json = {key: group[key] for key in ("LifeCycleConfig", "ThreadsPerCore") if key in group}
        if config := cluster.network(group):
            subnet = network.find_subnet(cluster.region, config["Subnets"][0])
            zone = {"AvailabilityZone": subnet.availability_zone, "AvailabilityZoneId": subnet.availability_zone_id}
            details["Placement"] = zone
        return {"NodeDetails": _node_summary(cluster, instance) | details | {"PrivatePrimaryIp": instance.node.address}}

    def list_cluster_events(self, call: Call) -> Json:
        if "NodeProvisioningMode" not in self._find(call).settings:
            raise invalid("ListClusterEvents is supported only for clusters in Continuous provisioning mode.")
        return {"Events": []}

    def batch_delete_cluster_nodes(self, call: Call) -> Json:
        cluster = self._find(call, "InService")
        if len(call.params.get("NodeIds", ())) > 99:
            raise invalid("At most 99 nodes can be deleted at once.")
        chosen, reply = _choose(cluster, call, "Code", "NodeIdNotFound", "InvalidNodeStatus", controllers=False)
        if not chosen:
            raise invalid(f"None of the nodes can be deleted: {reply['Failed']}")
        cluster.status, cluster.failure = "Updating", ""
        for instance in chosen:
            cluster.groups[instance.node.group]["InstanceCount"] -= 1
            instance.status = "ShuttingDown"
        self.cloud.later(Provisioning(self.cloud, cluster).delete_nodes, chosen)
        return reply

    def batch_replace_cluster_nodes(self, call: Call) -> Json:
        return self._restart(call, Provisioning.replace_nodes, controllers=False)

    def batch_reboot_cluster_nodes(self, call: Call) -> Json:
        return self._restart(call, Provisioning.reboot_nodes, controllers=True)

    def _restart(self, call: Call, work: Callable[..., None], controllers: bool) -> Json:
        cluster = self._find(call, "InService")
        chosen, reply = _choose(cluster, call, "ErrorCode", "InstanceIdNotFound", "InvalidInstanceStatus", controllers)
        for instance in chosen:
            instance.status = "Pending"
        self.cloud.later(work, Provisioning(self.cloud, cluster), chosen)
        return reply

    def add_tags(self, call: Call) -> Json:
        cluster = self._find(call)
        if len(tags := cluster.tags | tag_values(call.params["Tags"])) > 50:
            raise invalid("A resource can have at most 50 tags.")
        cluster.tags = tags
        return {"Tags": call.params["Tags"]}

    def delete_tags(self, call: Call) -> Json:
        cluster = self._find(call)
        cluster.tags = {key: value for key, value in cluster.tags.items() if key not in call.params["TagKeys"]}
        return {}

    def list_tags(self, call: Call) -> Json:
        return page(call, "Tags", tag_list(self._find(call).tags))

    def describe_training_plan(self, call: Call) -> Json:
        name = call.params["TrainingPlanName"]
        if not (plan := (self.cloud.faults.get("training_plans", call) or {}).get(name)):
            raise AwsError("ResourceNotFound", f"The training plan {name} does not exist.")
        arn, status = call.arn(f"training-plan/{name}"), plan.get("status", "Active")
        groups = [group for c in self._clusters(call) if c.status != "Failed" for group in c.groups.values()]
        used = sum(group["InstanceCount"] for group in groups if group.get("TrainingPlanArn") == arn)
        capacity = {"InstanceType": plan["type"], "AvailabilityZone": plan["zone"], "Status": status}
        capacity |= {"ReservedCapacityArn": call.arn(f"reserved-capacity/{name}"), "TotalInstanceCount": plan["count"]}
        return {
            "TrainingPlanArn": arn,
            "TrainingPlanName": name,
            "Status": status,
            "TargetResources": [plan.get("target", "hyperpod-cluster")],
            "TotalInstanceCount": plan["count"],
            "InUseInstanceCount": used,
            "AvailableInstanceCount": plan["count"] - used,
            "ReservedCapacitySummaries": [capacity],
        }

    def _clusters(self, call: Call) -> list[Cluster]:
        return [cluster for cluster in self.cloud.clusters.values() if cluster.region == call.region]

    def _find(self, call: Call, *statuses: str) -> Cluster:
        named = call.params.get("ClusterName") or call.params["ResourceArn"]
        cluster = next((cluster for cluster in self._clusters(call) if named in (cluster.name, cluster.arn)), None)
        if cluster is None:
            code = "ResourceNotFound" if "ClusterName" in call.params else "ValidationException"
            raise AwsError(code, f"The cluster {named} was not found.")
        if statuses and cluster.status not in statuses:
            raise AwsError(
                "ConflictException", f"{call.operation} is not allowed while the cluster is {cluster.status}."
            )
        return cluster


def _settings(call: Call) -> Json:
    return {key: call.params[key] for key in _SETTINGS if key in call.params}


def _summary(cluster: Cluster) -> Json:
    names = {"ClusterArn": cluster.arn, "ClusterName": cluster.name}
    return names | {"ClusterStatus": cluster.status, "CreationTime": cluster.created}


def _describe_group(cluster: Cluster, group: Json, running: int) -> Json:
    shown = with_defaults(group)
    target = shown.pop("InstanceCount")
    status = {"RollingBack": "Updating"}.get(cluster.status, cluster.status)
    if cluster.status in ("InService", "Updating"):
        status = "InService" if running == target else {"InService": "Degraded"}.get(status, status)
    return shown | {"TargetCount": target, "CurrentCount": running, "Status": status}


def _node_summary(cluster: Cluster, instance: Instance) -> Json:
    node = instance.node
    return {
        "InstanceId": node.instance_id,
        "InstanceGroupName": node.group,
        "InstanceType": cluster.group(node.group)["InstanceType"],
        "LaunchTime": instance.launched,
        "InstanceStatus": {"Status": instance.status, "Message": instance.message},
        "PrivateDnsHostname": f"{node.hostname}.{cluster.region}.compute.internal",
    }


def _choose(
    cluster: Cluster, call: Call, code_key: str, unknown: str, unfit: str, controllers: bool
) -> tuple[list[Instance], Json]:
    """The nodes of a batch call that can be acted on, and the reply."""
    instances = {instance.node.instance_id: instance for instance in cluster.instances}
    barred = set() if controllers else controller_groups(cluster)
    chosen, failed = [], []
    for node_id in dict.fromkeys(call.params.get("NodeIds", ())):
        if (instance := instances.get(node_id)) is None:
            failed.append({"NodeId": node_id, code_key: unknown, "Message": "The node is not in this cluster."})
        elif instance.node.group in barred:
            raise invalid(f"{call.operation} is not supported for the controller node {node_id}.")
        elif instance.status not in ("Running", "Failure"):
            failed.append({"NodeId": node_id, code_key: unfit, "Message": f"The node is {instance.status}."})
        else:
            chosen.append(instance)
    return chosen, {"Successful": [instance.node.instance_id for instance in chosen], "Failed": failed}
