"""What HyperPod does to a cluster's nodes after it has replied. Each public method runs in a thread of its own."""

import ipaddress
import itertools
import random
import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from hyperpod.config.subnets import addresses_per_node
from hyperpod.errors import HyperPodError
from hyperpod.sandbox.cloud import network
from hyperpod.sandbox.cloud.calls import ACCOUNT, Json
from hyperpod.sandbox.cloud.cluster_rules import late_failure
from hyperpod.sandbox.cloud.faults import FAILURES
from hyperpod.sandbox.cloud.mock import backend
from hyperpod.sandbox.cloud.policies import role_allows
from hyperpod.sandbox.cloud.state import Cloud, Cluster, Instance, NodeKey, log
from hyperpod.sandbox.nodes.spec import ClusterSpec, Credentials, Node, Outcome

BOOTED_PER_GROUP = 4
BOOTED_PER_CLUSTER = 12  # beyond this, one node of each further group
_LISTED = itertools.count()


class Provisioning:
    def __init__(self, cloud: Cloud, cluster: Cluster) -> None:
        self.cloud, self.cluster = cloud, cluster

    def create(self) -> None:
        cloud, cluster = self.cloud, self.cluster
        with cluster.work:
            failure = self._grow("cluster:Creating", "fail_create", cluster.groups)
            if failure:
                self._roll_back(failure, {})
            cluster.status = "Failed" if failure else "InService"
        while cluster.id in cloud.clusters and any(instance.booted for instance in cluster.instances):
            time.sleep(1)
            self._recover_nodes()

    def update(self) -> None:
        cluster, before = self.cluster, self.cluster.former_groups
        with cluster.work:
            if failure := self._grow("cluster:Updating", "fail_update", before | cluster.groups):
                self._roll_back(failure, before)
            else:
                self._terminate([victim for name in before for victim in self._surplus(name)])
            cluster.status = "InService"

    def delete_nodes(self, instances: Sequence[Instance]) -> None:
        with self.cluster.work:
            self.cloud.stay("cluster:Updating", self.cluster.name)
            self._terminate(instances)
            self.cluster.status = "InService"

    def replace_nodes(self, instances: Sequence[Instance]) -> None:
        with self.cluster.work:
            self.cloud.stay("node:Replacing", self.cluster.name)
            for instance in instances:
                instance.node, instance.launched = replace(instance.node, instance_id=_instance_id()), time.time()
            failure = self._converge(self.cluster.groups)
            for instance in instances:
                if instance.status == "Pending":
                    instance.status, instance.message = ("Failure", failure) if failure else ("Running", "")

    def reboot_nodes(self, instances: Sequence[Instance]) -> None:
        with self.cluster.work:
            self.cloud.stay("node:Rebooting", self.cluster.name)
            for instance in instances:
                if instance.booted:
                    self.cloud.fleet.reboot(instance.node.instance_id)
                instance.status = "Running"

    def delete(self) -> None:
        cloud, cluster = self.cloud, self.cluster
        with cluster.work:
            cloud.stay("cluster:Deleting", cluster.name)
            if any(instance.booted for instance in cluster.instances):
                cloud.fleet.remove(cluster.arn)
            linger = cloud.faults.get("lingering_interfaces", cluster.name) or 0
            with cloud.lock:
                if cloud.faults.get("foreign_interface", cluster.name) and "VpcConfig" in cluster.settings:
                    network.add_foreign_interface(cloud, cluster.region, cluster.settings["VpcConfig"], cluster.name)
                interfaces = self._releasable_interfaces()
                del cloud.clusters[cluster.id]
                if not linger:
                    network.remove_interfaces(cluster.region, interfaces)
        time.sleep(linger)
        with cloud.lock:
            network.remove_interfaces(cluster.region, interfaces)

    def _releasable_interfaces(self) -> list[str]:
        """HyperPod deletes them with the execution role; if that went first, they are stranded."""
        groups = self.cluster.groups
        able = {name for name, g in groups.items() if role_allows(g["ExecutionRole"], "ec2:DeleteNetworkInterface")}
        enis = backend("ec2", self.cluster.region).enis
        for instance in self.cluster.instances:
            if instance.node.group not in able and instance.interface:
                enis[instance.interface].status = "available"
        return [instance.interface for instance in self.cluster.instances if instance.node.group in able]

    def _grow(self, state: str, switch: str, groups: dict[str, Json]) -> str:
        """Launch the nodes that are lacking. Returns the FailureMessage, if any."""
        cloud, cluster = self.cloud, self.cluster
        try:
            with cloud.lock:
                failure = FAILURES.get(cloud.faults.get(switch, cluster.name)) or late_failure(cloud, cluster)
                for group in () if failure else cluster.groups.values():
                    self._launch(group)
        except Exception as error:
            failure = _failure_message(error)
        cloud.stay(state, cluster.name)
        if failure := failure or self._converge(groups):
            return failure
        for instance in cluster.instances:
            if instance.status == "Pending":
                instance.status = "Running"
        return ""

    def _launch(self, group: Json) -> None:
        cloud, cluster, name = self.cloud, self.cluster, group["InstanceGroupName"]
        members, config = cluster.members(name), cluster.network(group)
        subnet = network.find_subnet(cluster.region, config["Subnets"][0]) if config else None
        cidr = subnet.cidr_block if subnet else "172.16.0.0/16"
        to_boot = self._boot_limit() - sum(member.booted for member in members)
        credentials = Credentials(f"ASIA{secrets.token_hex(8).upper()}", secrets.token_hex(20), secrets.token_hex(32))
        cloud.node_keys[credentials.access_key] = NodeKey(*credentials[1:], group["ExecutionRole"], cluster.name)
        for number in range(group["InstanceCount"] - len(members)):
            address = cloud.fleet.new_address(cidr) if number < to_boot else _listed_address(cidr)
            instance = Instance(Node(_instance_id(), name, address, credentials), "", booted=number < to_boot)
            if config:
                about = f"[DO NOT DELETE] Network interface for the SageMaker cluster {cluster.arn}"
                cards = addresses_per_node(group["InstanceType"])
                instance.interface = network.add_interface(subnet, config["SecurityGroupIds"], about, address, cards)
            if not instance.booted:
                instance.message = "The sandbox lists this node but did not boot it."
            cluster.instances.append(instance)
        if (booted := sum(member.booted for member in cluster.members(name))) < group["InstanceCount"]:
            why = cloud.fleet.why_not or "the sandbox only lists the others"
            cloud.note(f"{cluster.name}: booted {booted} of the {group['InstanceCount']} nodes of {name}: {why}")

    def _boot_limit(self) -> int:
        if self.cloud.fleet.why_not:
            return 0
        if (switched := self.cloud.faults.get("boot_nodes", self.cluster.name)) is not None:
            return int(switched)
        return BOOTED_PER_GROUP if sum(i.booted for i in self.cluster.instances) < BOOTED_PER_CLUSTER else 1

    def _converge(self, groups: dict[str, Json]) -> str:
        cluster = self.cluster
        nodes = [instance.node for instance in cluster.instances if instance.booted]
        if not nodes:
            return ""
        try:
            spec = ClusterSpec(cluster.arn, cluster.name, list(groups.values()), nodes)
            outcomes = self.cloud.fleet.converge(spec, report=self._report)
        except Exception as error:
            return _failure_message(error)
        return "" if all(outcome.succeeded for outcome in outcomes) else FAILURES["no_logs"]

    def _report(self, outcome: Outcome) -> None:
        cluster, node = self.cluster, outcome.node
        group, stream = f"/aws/sagemaker/Clusters/{cluster.name}/{cluster.id}", f"{node.group}/{node.instance_id}"
        stream = f"LifecycleConfig/{stream}"
        arn = f"arn:aws:logs:{cluster.region}:{ACCOUNT}:log-group:{group}:log-stream:"
        needs = {"CreateLogGroup": arn, "CreateLogStream": arn + stream, "PutLogEvents": arn + stream}
        with self.cloud.lock:
            instance = next(instance for instance in cluster.instances if instance.node == node)
            instance.status, instance.message = ("Running", "") if outcome.succeeded else ("Failure", "Script failed.")
            role = self.cloud.node_keys[node.credentials.access_key].role
            if all(role_allows(role, f"logs:{action}", resource) for action, resource in needs.items()):
                logs, now = backend("logs", cluster.region), int(time.time() * 1000)
                logs.ensure_log_group(group)
                logs.create_log_stream(group, stream)
                events = [{"timestamp": now, "message": line} for line in outcome.log.splitlines() if line]
                logs.put_log_events(group, stream, events)

    def _roll_back(self, failure: str, before: dict[str, Json]) -> None:
        cluster = self.cluster
        cluster.failure, cluster.status = failure, "RollingBack"
        self.cloud.stay("cluster:RollingBack", cluster.name)
        kept = {name: group["InstanceCount"] for name, group in before.items()}
        new = [instance for name in cluster.groups for instance in cluster.members(name)[kept.get(name, 0) :]]
        cluster.former_groups, cluster.groups = cluster.groups, before or cluster.groups
        self._terminate(new)

    def _surplus(self, name: str) -> list[Instance]:
        """AWS picks at random. Nodes that are only listed go first, so that the group keeps real ones."""
        members = self.cluster.members(name)
        shuffled = sorted(random.sample(members, len(members)), key=lambda member: not member.booted)
        return shuffled[self.cluster.groups.get(name, {}).get("InstanceCount", 0) :]

    def _terminate(self, instances: Collection[Instance]) -> None:
        cluster, doomed = self.cluster, set(instances)
        with self.cloud.lock:
            cluster.instances = [instance for instance in cluster.instances if instance not in doomed]
            network.remove_interfaces(cluster.region, [instance.interface for instance in doomed])
        if any(instance.booted for instance in cluster.instances) and doomed:
            self._converge(cluster.groups)
        elif any(instance.booted for instance in doomed):
            self.cloud.fleet.remove(cluster.arn)

    def _recover_nodes(self) -> None:
        """Act on `scontrol update state=fail reason=Action:Replace`, as the cluster agent does."""
        cluster = self.cluster
        if cluster.status != "InService" or cluster.settings["NodeRecovery"] != "Automatic" or cluster.work.locked():
            return
        asked = self.cloud.fleet.requested_actions(cluster.arn)
        for instance in [i for i in cluster.instances if i.node.instance_id in asked and i.status == "Running"]:
            instance.status = "Pending"
            (self.replace_nodes if asked[instance.node.instance_id] == "Replace" else self.reboot_nodes)([instance])


def _failure_message(error: Exception) -> str:
    """Even a fault of the sandbox's own must end the state, or the user would wait for ever."""
    if isinstance(error, HyperPodError):
        return error.message
    log.error("provisioning failed", exc_info=error)
    return f"The sandbox itself failed: {error!r}"


def _listed_address(cidr: str) -> str:
    """From the top of the subnet down, since the fleet's addresses go from the bottom up."""
    subnet = ipaddress.ip_network(cidr)
    return str(subnet[-2 - next(_LISTED) % (subnet.num_addresses - 5)])


def _instance_id() -> str:
    return f"i-0{secrets.token_hex(8)}"
