"""The main job, in an empty folder. With `pytest --aws` it runs on your real account, which bills."""

import json

import pytest

from hyperpod.names import CLUSTER_TAG

NAME = "main-scenario"


def remaining(account):
    tagged = [{"Name": f"tag:{CLUSTER_TAG}", "Values": [NAME]}]
    ec2, tag = account.client("ec2"), {"Key": CLUSTER_TAG, "Value": NAME}

    def pages(service, operation, key, **request):
        return account.client(service).get_paginator(operation).paginate(**request).build_full_result()[key]

    gateways = pages("ec2", "describe_nat_gateways", "NatGateways")
    return {
        "clusters": len(pages("sagemaker", "list_clusters", "ClusterSummaries", NameContains=NAME)),
        "file systems": sum(tag in system["Tags"] for system in pages("fsx", "describe_file_systems", "FileSystems")),
        "NAT": sum(nat["State"] != "deleted" and tag in nat.get("Tags", ()) for nat in gateways),
        "VPCs": len(ec2.describe_vpcs(Filters=tagged)["Vpcs"]),
    }


@pytest.mark.aws
@pytest.mark.timeout(4 * 3600)
def test_plain_pulumi_makes_a_working_cluster_and_takes_it_down_keeping_the_data(account, tmp_path):
    def run(*argv, **options):
        return account.run(*argv, cwd=tmp_path, **options)

    run("hp", "init", "--name", NAME, "--region", "us-west-2", "--workers", "ml.g6e.12xlarge:2", "--yes")
    try:
        run("pulumi", "up", "--yes")
        assert remaining(account) == {"clusters": 1, "file systems": 1, "NAT": 1, "VPCs": 1}
        run("pulumi", "up", "--yes", "--skip-preview", "--expect-no-changes")

        names = run("hp", "ssh", "--", "srun", "-N2", "hostname").stdout.split()
        assert len(set(names)) == 2
        assert "hostname" in run("hp", "ssh", "--", "sacct").stdout

        outputs = json.loads(run("pulumi", "stack", "output", "--json").stdout)
        exported = [line for line in run("hp", "render", "env").stdout.splitlines() if line.startswith("export ")]
        assert len(exported) == 11
        for name, value in (line.removeprefix("export ").split("=") for line in exported):
            assert outputs[name] == value

        write = "mkdir -p /fsx/ubuntu/exp && echo weights > /fsx/ubuntu/exp/last.pt && echo 0.25 > /fsx/results/loss"
        run("hp", "ssh", "--", "srun", "sh", "-c", write)
    finally:
        run("pulumi", "destroy", "--yes")
    assert set(remaining(account).values()) == {0}

    run("hp", "data", "pull", "/fsx/ubuntu/exp", "exp")
    run("hp", "data", "pull", "/fsx/results", "results")
    assert (tmp_path / "exp/last.pt").read_text() == "weights\n"
    assert (tmp_path / "results/loss").read_text() == "0.25\n"
    run("hp", "down", "--purge", input=f"{NAME}\n")
    assert not [b for b in account.client("s3").list_buckets()["Buckets"] if NAME in b["Name"]]
