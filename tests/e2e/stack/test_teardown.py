import gzip
import json
import shutil
from pathlib import Path

import pytest

from hyperpod.deployment.identity import Deployment
from hyperpod.errors import HyperPodError
from hyperpod.names import CLUSTER_TAG, OWNER_TAG, READINESS_JOB
from hyperpod.sandbox.cloud.workshop import build_workshop

DESTROY = ("pulumi", "destroy", "--yes", "--skip-preview")


def write(cluster, path, text):
    cluster.node_exec(
        "controller", "sh", "-c", 'mkdir -p "${1%/*}" && echo "$2" > "$1"', "sh", path, text, user="ubuntu"
    )


def read(cluster, path):
    return cluster.node_exec("controller", "cat", path, user="ubuntu").stdout


def start_job(cluster, name):
    cluster.hp("ssh", "--", "sbatch", f"--job-name={name}", "--output=/dev/null", "--wrap=sleep 900")
    cluster.sandbox.wait_for(lambda: "RUNNING" in cluster.hp("ssh", "--", "squeue", "-o", "%T").stdout)


def test_teardown_stops_for_jobs_and_for_a_failed_check_then_saves_and_the_next_up_restores(small, census):
    cluster = small("keeper")
    write(cluster, "/fsx/ubuntu/exp/last.pt", "weights")
    write(cluster, "/fsx/results/loss", "0.25")
    start_job(cluster, "train")
    before = census("keeper")

    refused = cluster.run(*DESTROY, check=False)
    assert refused.returncode
    for expected in ("train", "--cancel-jobs", "FSx is kept", "an hour"):
        assert expected in refused.stdout
    assert "Traceback" not in refused.stdout
    assert census("keeper") == before

    cluster.node_exec("controller", "systemctl", "stop", "slurmctld")
    blind = cluster.hp("down", "--yes", check=False)
    assert (blind.returncode, "cannot tell whether jobs are running" in blind.stderr) == (1, True)
    assert census("keeper") == before
    cluster.node_exec("controller", "systemctl", "start", "slurmctld")
    cluster.sandbox.wait_for(lambda: "train" in cluster.hp("ssh", "--", "squeue", check=False).stdout)

    said = cluster.hp("down", "--yes", "--cancel-jobs").stderr
    assert said.index("Releasing the workers") < said.index("Saved") < said.index("Deleting cluster")
    assert census("keeper") == {}

    cluster.hp("up", "--yes", "--restore")
    assert read(cluster, "/fsx/ubuntu/exp/last.pt") == "weights\n"
    assert read(cluster, "/fsx/results/loss") == "0.25\n"

    write(cluster, "/fsx/ubuntu/scratch/new.pt", "unwanted")
    start_job(cluster, READINESS_JOB)  # which stops nothing
    assert "scratch" in cluster.hp("down", "--yes", "--discard-data").stderr
    assert census("keeper") == {}
    assert cluster.hp("data", "pull", "/fsx/ubuntu/scratch", "scratch", check=False).returncode == 1


@pytest.mark.full
def test_leftovers_are_found_and_saved_without_the_state_and_a_look_alike_is_left(small, census, sandbox, tmp_path):
    cluster = small("lost")
    write(cluster, "/fsx/ubuntu/last.pt", "weights")
    tags = [{"Key": "Name", "Value": "lost-vpc"}, {"Key": CLUSTER_TAG, "Value": "lost"}]
    ec2 = sandbox.client("ec2")
    look_alike = ec2.create_vpc(CidrBlock="10.9.0.0/16", TagSpecifications=[{"ResourceType": "vpc", "Tags": tags}])
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    shutil.copy(cluster.file, elsewhere)

    for command in ("up", "down"):
        refused = cluster.hp(command, "--yes", cwd=elsewhere, check=False)
        assert (refused.returncode, "hp leftovers --delete" in refused.stderr) == (1, True), refused.stderr
    listed = json.loads(cluster.hp("leftovers", "--json", cwd=elsewhere).stdout)
    assert {row["kind"] for row in listed if row["usd_per_hour"]} == {
        "cluster",
        "file system",
        "NAT gateway",
        "address",
    }

    region = json.loads(cluster.hp("leftovers", "--json", "--region", "us-west-2", cwd=tmp_path).stdout)
    assert [row for row in region if row["cluster"] == "lost"] == listed

    cluster.hp("leftovers", "--delete", "--yes", cwd=elsewhere)
    assert census("lost") == {}
    assert ec2.describe_vpcs(VpcIds=[look_alike["Vpc"]["VpcId"]])["Vpcs"]
    cluster.hp("data", "pull", "/fsx/ubuntu/last.pt", "pulled/", cwd=elsewhere)
    assert (elsewhere / "pulled/last.pt").read_text() == "weights\n"


@pytest.mark.full
def test_a_file_system_whose_cluster_was_deleted_by_hand_is_kept_until_a_new_one_saves_it(small, census, sandbox):
    cluster = small("orphaned")
    write(cluster, "/fsx/ubuntu/last.pt", "weights")
    sandbox.client("sagemaker").delete_cluster(ClusterName="orphaned")
    sandbox.wait_for(lambda: "cluster" not in census("orphaned"))

    for command in (DESTROY, ("hp", "leftovers", "--delete", "--yes")):
        refused = cluster.run(*command, check=False)
        assert refused.returncode
        assert "never saved" in refused.stdout + refused.stderr
        assert (census("orphaned")["file system"], census("orphaned")["link"]) == (1, 2)

    cluster.up()
    cluster.run(*DESTROY)
    cluster.hp("data", "pull", "/fsx/ubuntu/last.pt", "pulled/")
    assert (cluster.folder / "pulled/last.pt").read_text() == "weights\n"


@pytest.mark.full
def test_a_dead_controller_stops_teardown_but_a_dead_slurm_does_not_stop_the_save(small, census):
    cluster = small("broken")
    write(cluster, "/fsx/ubuntu/last.pt", "weights")
    cluster.node_exec("controller", "systemctl", "stop", "slurmctld", "ssh")
    refused = cluster.hp("down", "--yes", "--cancel-jobs", check=False)
    assert (refused.returncode, "--discard-data" in refused.stderr) == (1, True), refused.stderr
    assert census("broken")["file system"] == 1

    cluster.node_exec("controller", "systemctl", "start", "ssh")
    cluster.hp("down", "--yes", "--cancel-jobs")
    cluster.hp("data", "pull", "/fsx/ubuntu/last.pt", "pulled/")
    assert (cluster.folder / "pulled/last.pt").read_text() == "weights\n"


@pytest.mark.full
def test_teardown_waits_for_lingering_interfaces_and_names_a_foreign_one(small, census, sandbox):
    cluster = small("blocked")
    subnet = cluster.run("pulumi", "stack", "output", "SUBNET_ID").stdout.strip()
    made = sandbox.client("ec2").create_network_interface(SubnetId=subnet, Description="a notebook")
    foreign = made["NetworkInterface"]["NetworkInterfaceId"]
    sandbox.faults(scope="blocked", lingering_interfaces=20)

    refused = cluster.run(*DESTROY, check=False)
    assert refused.returncode
    assert f"{foreign} (a notebook)" in refused.stdout
    assert not census("blocked").keys() & {"cluster", "file system", "NAT gateway", "address"}

    sandbox.client("ec2").delete_network_interface(NetworkInterfaceId=foreign)
    cluster.run(*DESTROY)
    assert census("blocked") == {}


def test_an_existing_network_and_file_system_are_left_alone(new_cluster, census, sandbox):
    shop = build_workshop(sandbox.client, "borrowed")
    fsx_id = sandbox.client("fsx").create_file_system(
        FileSystemType="LUSTRE",
        StorageCapacity=1200,
        SubnetIds=[shop.subnet],
        SecurityGroupIds=[shop.security_group],
        LustreConfiguration={"DeploymentType": "PERSISTENT_2", "PerUnitStorageThroughput": 125},
    )["FileSystem"]["FileSystemId"]
    cluster = new_cluster(
        "name: borrower\nregion: us-west-2\ngroups: [{name: controller, role: controller, type: ml.c5.xlarge}]\n"
        f"network: {{subnet: {shop.subnet}, security_group: {shop.security_group}}}\nfsx: {{id: {fsx_id}}}\n"
    )
    assert census("borrower") == {"cluster": 1, "role": 2, "scripts bucket": 1}
    write(cluster, "/fsx/ubuntu/last.pt", "weights")

    cluster.run(*DESTROY)
    assert census("borrower") == {}
    assert sandbox.client("ec2").describe_subnets(SubnetIds=[shop.subnet])["Subnets"]
    assert (sandbox.folder / "fsx" / fsx_id / "ubuntu/last.pt").read_text() == "weights\n"


def test_the_state_that_version_0_1_stored_can_still_be_destroyed(small, sandbox):
    """Never regenerate this file: it stands for the states that users hold. Add another beside it."""
    cluster = small("stored", up=False)
    stack = cluster.run("pulumi", "stack", "--show-name").stdout.strip()
    text = gzip.decompress(Path(__file__).with_name("state-0.1.json.gz").read_bytes()).decode()
    state = json.loads(text.replace("urn:pulumi:stored::", f"urn:pulumi:{stack}::"))
    (claim,) = (resource for resource in state["deployment"]["resources"] if resource["type"].endswith(":Claim"))
    tags = [
        {"Key": CLUSTER_TAG, "Value": "stored"},
        {"Key": OWNER_TAG, "Value": claim["inputs"]["deployment"]["owner"]},
    ]
    sandbox.faults(scope="stored", fail_create="capacity")
    request = build_workshop(sandbox.client, "stored").request(workers=1)
    sagemaker = sandbox.client("sagemaker")
    sagemaker.create_cluster(**{**request, "ClusterName": "stored", "Tags": tags})
    salt = (cluster.folder / f"Pulumi.{stack}.yaml").read_text().partition("encryptionsalt:")[2].split()[0]
    state["deployment"]["secrets_providers"] = {"type": "passphrase", "state": {"salt": salt}}
    cluster.run("pulumi", "stack", "import", input=json.dumps(state))

    cluster.run(*DESTROY)

    with pytest.raises(sagemaker.exceptions.ResourceNotFound):
        sagemaker.describe_cluster(ClusterName="stored")
    assert not json.loads(cluster.run("pulumi", "stack", "export").stdout)["deployment"].get("resources")


def test_a_deployment_is_never_looked_for_in_another_account(inside):
    with pytest.raises(HyperPodError, match="is in AWS account 999999999999, but you are logged in to 123456789012"):
        Deployment("elsewhere", "us-west-2", "999999999999", "owner").cluster()
