import json
import shutil
from pathlib import Path

import pytest

SLOW_FSX = """
import pulumi, pulumi_aws as aws
subnet = aws.ec2.Subnet("a", vpc_id=aws.ec2.Vpc("net", cidr_block="10.8.0.0/16").id, cidr_block="10.8.0.0/24")
aws.fsx.LustreFileSystem(
    "fs", subnet_ids=subnet.id, storage_capacity=1200, deployment_type="SCRATCH_2",
    tags={"hyperpod-kit:cluster": "plugin-timeout"},
    opts=pulumi.ResourceOptions(custom_timeouts=pulumi.CustomTimeouts(create="1s")),
)
"""


@pytest.fixture
def pulumi(sandbox, tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("name: plugin\nruntime: python\n")
    shutil.copy(Path(__file__).with_name("program.py"), tmp_path / "__main__.py")

    def run(*arguments, check=True, **features):
        env = {"FEATURES": json.dumps(features), "AWS_REGION": "eu-west-1"}
        return sandbox.run("pulumi", *arguments, cwd=tmp_path, env=env, check=check)

    return run


def test_resources_are_made_changed_refreshed_imported_and_deleted(sandbox, pulumi):
    ec2, s3 = sandbox.client("ec2", "eu-west-1"), sandbox.client("s3", "eu-west-1")
    pulumi("up", "--yes", "--skip-preview")
    made = json.loads(pulumi("stack", "output", "--json").stdout)
    assert made["zone"].startswith("eu-west-1")

    def tags():
        return {tag["Key"]: tag["Value"] for tag in ec2.describe_vpcs(VpcIds=[made["vpc"]])["Vpcs"][0]["Tags"]}

    assert tags() == {"team": "speech"}
    pulumi("preview", "--expect-no-changes")
    steps = json.loads(pulumi("preview", "--json", cidr="10.9.0.0/17").stdout)["steps"]
    assert ("replace", "net") in {(step["op"], step["urn"].split("::")[-1]) for step in steps}

    ec2.delete_tags(Resources=[made["vpc"]], Tags=[{"Key": "team"}])
    pulumi("up", "--yes", "--skip-preview", "--refresh", note="two")
    assert tags() == {"team": "speech"}
    assert s3.get_object(Bucket=made["bucket"], Key="note")["Body"].read() == b"two"

    subnet = ec2.create_subnet(VpcId=made["vpc"], CidrBlock="10.9.2.0/24")["Subnet"]["SubnetId"]
    pulumi(
        "import",
        "aws:ec2/subnet:Subnet",
        "found",
        subnet,
        "--yes",
        "--skip-preview",
        "--generate-code=false",
        "--protect=false",
    )
    resources = json.loads(pulumi("stack", "export").stdout)["deployment"]["resources"]
    assert next(r for r in resources if r.get("id") == subnet)["inputs"]["cidrBlock"] == "10.9.2.0/24"

    ec2.delete_subnet(SubnetId=subnet)  # the stack does not know that it is in the VPC
    pulumi("destroy", "--yes", "--skip-preview")
    assert made["vpc"] not in [vpc["VpcId"] for vpc in ec2.describe_vpcs()["Vpcs"]]


def test_the_provider_refuses_a_bad_input_in_the_preview(pulumi):
    refused = pulumi("preview", check=False, cidr="10.9.0.0/99")
    assert refused.returncode
    assert "10.9.0.0/99" in refused.stdout


def test_a_custom_time_out_counts_and_what_timed_out_stays_in_the_state(sandbox, pulumi, tmp_path):
    (tmp_path / "__main__.py").write_text(SLOW_FSX)
    sandbox.faults(scope="plugin-timeout", hold=["fsx:CREATING"])
    assert "timeout: 1s" in pulumi("up", "--yes", "--skip-preview", check=False).stdout
    resources = json.loads(pulumi("stack", "export").stdout)["deployment"]["resources"]
    assert next(r for r in resources if "LustreFileSystem" in r["type"])["id"].startswith("fs-")
