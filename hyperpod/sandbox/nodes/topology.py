"""The files in which HyperPod describes a cluster to its nodes, as pure functions of the request."""

import json
from dataclasses import dataclass
from typing import Any

from hyperpod.config.instances import instance_facts
from hyperpod.errors import HyperPodError
from hyperpod.sandbox.nodes.spec import ClusterSpec, Node

PARAMETERS_FILE = "provisioning_parameters.json"
_MEMORY_MB_PER_CPU = 8000

_SETTINGS = """
SlurmUser=slurm
SlurmctldParameters=enable_configless
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
ReturnToService=2
# The sandbox's own: nodes claim their instance type's CPUs, jobs start at once, and dead nodes are noticed soon.
SlurmdParameters=config_overrides
MaxNodeCount=1024
MailProg=/bin/true
SlurmdTimeout=10
KillWait=2
AuthInfo=cred_expire=5
SchedulerParameters=permit_job_expansion,batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
Include accounting.conf
"""


@dataclass(frozen=True)
class Layout:
    """Which group plays which part in Slurm."""

    controller: str
    login: str | None
    partitions: dict[str, str]  # by worker group
    parameters: bytes  # provisioning_parameters.json as the nodes get it

    def role(self, group: str) -> str:
        return {self.controller: "controller", self.login: "login"}.get(group, "worker")


def layout_from_request(groups: list[dict[str, Any]]) -> Layout:
    def named(node_type: str) -> dict[str, list[str]]:
        configs = {group["InstanceGroupName"]: group.get("SlurmConfig", {}) for group in groups}
        return {name: c.get("PartitionNames", []) for name, c in configs.items() if c.get("NodeType") == node_type}

    workers = [{"instance_group_name": name, "partition_name": own[0]} for name, own in named("Compute").items()]
    parameters = {
        "version": "1.0.0",
        "workload_manager": "slurm",
        "controller_group": next(iter(named("Controller")), None),
        **({"login_group": next(iter(named("Login")))} if named("Login") else {}),
        "worker_groups": workers,
    }
    return layout_from_file(json.dumps(parameters).encode(), groups)


def layout_from_file(content: bytes, groups: list[dict[str, Any]]) -> Layout:
    try:
        parameters = json.loads(content)
        header = parameters["version"], parameters["workload_manager"]
        partitions = {entry["instance_group_name"]: entry["partition_name"] for entry in parameters["worker_groups"]}
        layout = Layout(parameters["controller_group"], parameters.get("login_group"), partitions, content)
    except KeyError as error:
        raise HyperPodError(f"{PARAMETERS_FILE} lacks {error}") from error
    except (ValueError, TypeError) as error:
        raise HyperPodError(f"{PARAMETERS_FILE} cannot be read: {error}") from error
    if header != ("1.0.0", "slurm"):
        raise HyperPodError(f"{PARAMETERS_FILE} must have version 1.0.0 and workload_manager slurm")
    if layout.controller not in (group["InstanceGroupName"] for group in groups):
        raise HyperPodError(f"{PARAMETERS_FILE} names the controller group {layout.controller}, which does not exist")
    return layout


def resource_config(cluster: ClusterSpec, layout: Layout) -> str:
    def instances(group: str) -> list[dict[str, str]] | None:
        return [
            {
                "InstanceName": f"{group}-{number}",
                "InstanceId": node.instance_id,
                "CustomerIpAddress": node.address,
                "AgentIpAddress": f"172.16.0.{number}",
            }
            for number, node in enumerate(cluster.members(group), 1)
        ] or None

    primary, *secondary = (node.address for node in cluster.members(layout.controller))
    config = {
        "ClusterArn": cluster.arn,
        "ClusterName": cluster.name,
        "ClusterType": "Slurm",
        "SlurmConfig": {"PrimaryControllerIp": primary, "SecondaryControllerIps": secondary},
    }
    types = {group["InstanceGroupName"]: group["InstanceType"] for group in cluster.groups}
    groups = [{"Name": name, "InstanceType": kind, "Instances": instances(name)} for name, kind in types.items()]
    return json.dumps({"ClusterConfig": config, "InstanceGroups": groups}, indent=2)


def slurm_conf(cluster: ClusterSpec, layout: Layout) -> str:
    workers = _workers(cluster, layout)
    lines = [f"ClusterName={cluster.name}"]
    lines += [f"SlurmctldHost={node.hostname}({node.address})" for node in cluster.members(layout.controller)]
    lines.append(_SETTINGS.strip())
    if any(gpus(cluster.group(node.group)) for node in workers):
        lines.append("GresTypes=gpu")
    lines += [_node_line(node, cluster.group(node.group)) for node in workers]
    lines.append("PartitionName=dev Nodes=ALL Default=YES MaxTime=INFINITE State=UP")
    for partition in dict.fromkeys(name for name in layout.partitions.values() if name != "dev"):
        members = ",".join(node.hostname for node in workers if layout.partitions[node.group] == partition)
        lines.append(f'PartitionName={partition} Nodes="{members}" Default=NO MaxTime=INFINITE State=UP')
    return "\n".join(lines) + "\n"


def gres_conf(cluster: ClusterSpec, layout: Layout) -> str:
    counts = {node.hostname: gpus(cluster.group(node.group)) for node in _workers(cluster, layout)}
    return "".join(f"NodeName={name} Name=gpu File=/dev/nvidia[0-{n - 1}]\n" for name, n in counts.items() if n)


def gpus(group: dict[str, Any]) -> int:
    facts = instance_facts(group["InstanceType"])
    return facts.gpus if facts else 0


def _workers(cluster: ClusterSpec, layout: Layout) -> list[Node]:
    return [node for node in cluster.nodes if node.group in layout.partitions]


def _node_line(node: Node, group: dict[str, Any]) -> str:
    facts = instance_facts(group["InstanceType"])
    vcpus, most_threads = (facts.vcpus, facts.threads_per_core) if facts else (2, 1)
    cpus = vcpus // most_threads * group.get("ThreadsPerCore", most_threads)
    gres = f" Gres=gpu:{gpus(group)}" if gpus(group) else ""
    return f"NodeName={node.hostname} NodeAddr={node.address} CPUs={cpus} RealMemory={vcpus * _MEMORY_MB_PER_CPU}{gres}"
