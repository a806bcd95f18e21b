from dataclasses import replace
from pathlib import Path

from hyperpod.config.load import check_text, load_cluster
from hyperpod.config.render import create_request, env_vars, placeholders, provisioning_parameters

REFERENCE = Path(__file__).parents[2] / "examples" / "reference" / "cluster.yaml"
CLUSTER = load_cluster(REFERENCE)
DEPLOYED = replace(
    placeholders(CLUSTER),
    scripts_bucket="b",
    subnet_id="subnet-1",
    security_group="sg-1",
    fsx_dns_name="fs-1.fsx.us-west-2.amazonaws.com",
    fsx_mount_name="abcd",
    controller_role="arn:aws:iam::1:role/c",
    node_role="arn:aws:iam::1:role/path/n",
)


def test_the_reference_request_is_what_the_manual_flow_writes():
    def group(name, instance_type, threads, role):
        return {
            "InstanceGroupName": name,
            "InstanceType": instance_type,
            "InstanceCount": 1,
            "InstanceStorageConfigs": [{"EbsVolumeConfig": {"VolumeSizeInGB": 500}}],
            "LifeCycleConfig": {"SourceS3Uri": "s3://b/src", "OnCreate": "on_create.sh"},
            "ExecutionRole": role,
            "ThreadsPerCore": threads,
        }

    assert create_request(CLUSTER, DEPLOYED) == {
        "ClusterName": "llama",
        "InstanceGroups": [
            group("controller-machine", "ml.c5.xlarge", 2, DEPLOYED.controller_role),
            group("worker-group-1", "ml.g6e.12xlarge", 1, DEPLOYED.node_role),
        ],
        "VpcConfig": {"SecurityGroupIds": ["sg-1"], "Subnets": ["subnet-1"]},
        "NodeRecovery": "Automatic",
        "Tags": [{"Key": "hyperpod-kit:cluster", "Value": "llama"}],
    }


def test_the_reference_parameters_and_variables():
    assert provisioning_parameters(CLUSTER, DEPLOYED) == {
        "version": "1.0.0",
        "workload_manager": "slurm",
        "controller_group": "controller-machine",
        "worker_groups": [{"instance_group_name": "worker-group-1", "partition_name": "ml.g6e.12xlarge"}],
        "fsx_dns_name": "fs-1.fsx.us-west-2.amazonaws.com",
        "fsx_mountname": "abcd",
    }
    env = env_vars(CLUSTER, DEPLOYED)
    assert " ".join(env) == (
        "AWS_REGION INSTANCES VPC_ID SUBNET_ID PUBLIC_SUBNET_ID FSX_ID FSX_MOUNTNAME "
        "SECURITY_GROUP ROLE ROLENAME BUCKET"
    )
    assert (env["INSTANCES"], env["ROLE"], env["ROLENAME"]) == ("g6e.12xlarge", DEPLOYED.node_role, "n")


def test_managed_set_up_goes_in_the_request_and_zero_nodes_survive():
    text = REFERENCE.read_text().replace("count: 1", "health_checks: [stress]\n    count: 0")
    cluster, _ = check_text(text + "setup: managed\nnode_recovery: no\n", "f", Path())
    request = create_request(cluster, DEPLOYED)
    controller, workers = request["InstanceGroups"]
    assert controller["SlurmConfig"] == {"NodeType": "Controller"}
    assert workers["SlurmConfig"] == {"NodeType": "Compute", "PartitionNames": ["ml-g6e-12xlarge"]}
    assert workers["LifeCycleConfig"] == {"SourceS3Uri": "s3://b/src", "OnInitComplete": "on_create.sh"}
    assert workers["InstanceStorageConfigs"][1]["FsxLustreConfig"]["MountName"] == "abcd"
    assert (workers["InstanceCount"], workers["OnStartDeepHealthChecks"]) == (0, ["InstanceStress"])
    assert (request["NodeRecovery"], list(request["Orchestrator"])) == ("None", ["Slurm"])
