import json

import pytest

from hyperpod.errors import HyperPodError
from hyperpod.sandbox.nodes import rack, topology
from hyperpod.sandbox.nodes.spec import ClusterSpec, Credentials, Node

GROUPS = [
    {"InstanceGroupName": "head", "InstanceType": "ml.c5.xlarge"},
    {"InstanceGroupName": "gpu", "InstanceType": "ml.g6e.12xlarge", "ThreadsPerCore": 1},
    {"InstanceGroupName": "empty", "InstanceType": "ml.c5.4xlarge"},
]
PARAMETERS = {
    "version": "1.0.0",
    "workload_manager": "slurm",
    "controller_group": "head",
    "worker_groups": [
        {"instance_group_name": "gpu", "partition_name": "ml.g6e.12xlarge"},
        {"instance_group_name": "empty", "partition_name": "cpu"},
    ],
}
NODES = [Node(f"i-{n}", group, f"10.1.0.{n}", Credentials("", "", "")) for n, group in enumerate(["head", "gpu"], 1)]
CLUSTER = ClusterSpec("arn:aws:sagemaker:us-west-2:123456789012:cluster/abc", "llama", GROUPS, NODES)
LAYOUT = topology.layout_from_file(json.dumps(PARAMETERS).encode(), GROUPS)


def test_slurm_learns_each_workers_cpus_gpus_and_partitions():
    lines = topology.slurm_conf(CLUSTER, LAYOUT).splitlines()
    assert "SlurmctldHost=ip-10-1-0-1(10.1.0.1)" in lines
    assert [line for line in lines if line.startswith("NodeName")] == [
        "NodeName=ip-10-1-0-2 NodeAddr=10.1.0.2 CPUs=24 RealMemory=384000 Gres=gpu:4"
    ]
    assert [line.split()[:2] for line in lines if line.startswith("PartitionName")] == [
        ["PartitionName=dev", "Nodes=ALL"],
        ["PartitionName=ml.g6e.12xlarge", 'Nodes="ip-10-1-0-2"'],
        ["PartitionName=cpu", 'Nodes=""'],
    ]
    assert topology.gres_conf(CLUSTER, LAYOUT) == "NodeName=ip-10-1-0-2 Name=gpu File=/dev/nvidia[0-3]\n"


def test_an_empty_group_has_null_for_instances_as_on_aws():
    _, gpu, empty = json.loads(topology.resource_config(CLUSTER, LAYOUT))["InstanceGroups"]
    assert (gpu["Instances"][0]["InstanceName"], gpu["Instances"][0]["CustomerIpAddress"]) == ("gpu-1", "10.1.0.2")
    assert empty["Instances"] is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "cannot be read"),
        ("[]", "cannot be read"),
        (json.dumps({**PARAMETERS, "worker_groups": [{"instance_group_name": "gpu"}]}), "partition_name"),
        (json.dumps({**PARAMETERS, "version": "2"}), "version 1.0.0"),
        (json.dumps({**PARAMETERS, "controller_group": "haed"}), "haed"),
    ],
)
def test_a_bad_parameters_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(HyperPodError, match=cause):
        topology.layout_from_file(content.encode(), GROUPS)


@pytest.mark.parametrize(
    ("target", "value", "reason"),
    [
        ("sys.platform", "darwin", "does not run Linux"),
        ("os.geteuid", lambda: 1000, "need root"),
        ("shutil.which", lambda program, path: program != "podman", "nodes need podman;"),
    ],
)
def test_a_machine_that_cannot_boot_nodes_says_why(monkeypatch, target, value, reason):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("os.geteuid", lambda: 0)
    monkeypatch.setattr(target, value)
    assert reason in rack.why_not()
