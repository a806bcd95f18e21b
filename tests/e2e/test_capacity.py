"""One cluster of its own goes through scaling, pausing and resuming, since each step costs seconds to set up."""

import pytest

from hyperpod.names import PAUSED_TAG

FILE = """\
name: elastic
region: us-west-2
groups:
  - {name: controller, role: controller, type: ml.c5.xlarge}
  - name: gpus
    role: worker
    type: ml.g5.8xlarge
    count: 3    # for the deadline
limits: {usd_per_hour: 20, idle_minutes: 600}
"""
BY_NAME = ("--cluster", "elastic", "--region", "us-west-2")


def slurm(cluster, line):
    return cluster.node_exec("controller", "sh", "-c", f"PATH=$PATH:/opt/slurm/bin; cd /tmp; {line}").stdout.split()


def state(cluster):
    """The workers' count in AWS, their count in the file, and the record of a pause."""
    sagemaker = cluster.sandbox.client("sagemaker")
    description = sagemaker.describe_cluster(ClusterName="elastic")
    pages = sagemaker.get_paginator("list_tags").paginate(ResourceArn=description["ClusterArn"])
    tags = {tag["Key"]: tag["Value"] for page in pages for tag in page["Tags"]}
    (gpus,) = (group for group in description["InstanceGroups"] if group["InstanceGroupName"] == "gpus")
    (written,) = (
        count for count in range(4) if cluster.file.read_text() == FILE.replace("count: 3", f"count: {count}")
    )
    return gpus["TargetCount"], written, tags.get(PAUSED_TAG)


def idle_check_past_the_limit(cluster):
    """Two checks in a row, as the timer runs them, with a limit that the time between them exceeds."""
    program = (
        "from lifecycle_scripts.idle import *; settings = load_settings()._replace(idle_minutes=1e-9); "
        "print([check(settings, RoleClient(settings.region)) for _ in range(2)][-1])"
    )
    return " ".join(slurm(cluster, f"cd /opt/hyperpod-kit; python3 -c '{program}'"))


@pytest.mark.full
def test_scale_pause_and_resume(new_cluster):
    cluster = new_cluster(FILE)
    wait_for = cluster.sandbox.wait_for
    slurm(cluster, "systemctl stop hyperpod-kit-idle.timer")
    wait_for(lambda: slurm(cluster, "sinfo -h -N -p ml.g5.8xlarge -o %T") == ["idle"] * 3)
    last = max((m.hostname for m in cluster.machines("gpus")), key=lambda name: [*map(int, name.split("-")[1:])])
    slurm(cluster, f"sbatch -p ml.g5.8xlarge -w {last} --no-requeue --wrap 'sleep 600'")
    wait_for(lambda: slurm(cluster, "squeue -h -o %T") == ["RUNNING"])

    for refused, cause in (
        (("scale", "gpus", "0"), "busy with job"),
        (("pause",), "busy with job"),
        (("scale", "gpus", "20"), "usd_per_hour"),
    ):
        result = cluster.hp(*refused, check=False)
        assert (result.returncode, cause in result.stderr) == (1, True), result.stderr
    assert "gpus: 3 -> 2" in cluster.hp("scale", "gpus", "2", "--dry-run").stdout
    assert idle_check_past_the_limit(cluster) == "busy"
    assert state(cluster) == (3, 3, None)

    cluster.hp("scale", "gpus", "1")
    assert state(cluster) == (1, 1, None)
    assert slurm(cluster, "squeue -h -o '%T %N'") == ["RUNNING", last]
    assert slurm(cluster, "sinfo -h -t drain -o %N") == []

    cluster.sandbox.faults(scope="elastic", fail_update="capacity")
    assert "capacity" in cluster.hp("scale", "gpus", "2", check=False).stderr
    assert state(cluster) == (1, 1, None)
    cluster.sandbox.reset_faults()

    assert cluster.hp("pause", "--force", *BY_NAME, check=False).returncode == 2  # there is no terminal to ask on
    cluster.hp("pause", "--force", "--yes", *BY_NAME)
    assert state(cluster) == (0, 1, "v1 asked gpus=1")
    cluster.hp("resume", *BY_NAME)
    assert state(cluster) == (1, 1, None)
    assert len(slurm(cluster, "timeout 60 srun -p ml.g5.8xlarge hostname")) == 1

    wait_for(lambda: not slurm(cluster, "squeue -h"))
    assert idle_check_past_the_limit(cluster) == "paused the workers"
    assert state(cluster) == (0, 1, "v1 idle gpus=1")
    cluster.up()
    assert state(cluster) == (0, 1, "v1 idle gpus=1")
