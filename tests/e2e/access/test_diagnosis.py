import json

import pytest

from hyperpod.aws.cluster import LiveCluster
from hyperpod.aws.session import Aws
from hyperpod.diagnosis.failure import explain_failure


def states(cluster, *arguments):
    done = cluster.hp("doctor", "--json", *arguments, check=False)
    assert done.stdout, done.stderr
    found = {}
    for check in json.loads(done.stdout):
        found.setdefault(check["subject"], []).append((check["state"], check["detail"]))
    return done.returncode, found


def rows(cluster):
    return {row["node"]: row for row in json.loads(cluster.hp("nodes", "--json").stdout)}


@pytest.mark.alone
def test_doctor_passes_a_healthy_cluster_and_names_what_breaks(cluster):
    status, found = states(cluster)
    assert status == 0
    for subject in ("pulumi", "ssm plugin", "credentials", "mount", "links", "daemons", "gpus", "job", "container"):
        assert {state for state, _ in found[subject]} == {"ok"}, found[subject]

    gpus = "/var/lib/ami/gpus.json"
    models = cluster.node_exec("workers", "cat", gpus).stdout
    partition = "PartitionName=ml.g6e.12xlarge"
    cluster.node_exec("workers", "tee", gpus, input=json.dumps(json.loads(models)[:3]))
    cluster.node_exec("login", "systemctl", "stop", "munge")
    cluster.node_exec("controller", "/opt/slurm/bin/scontrol", "update", partition, "State=DRAIN")
    try:
        status, found = states(cluster, "--image", "ubuntu:missing")
    finally:
        cluster.node_exec("workers", "tee", gpus, input=models)
        cluster.node_exec("login", "systemctl", "start", "munge")
        cluster.node_exec("controller", "/opt/slurm/bin/scontrol", "update", partition, "State=UP")
    assert status == 1
    assert found["gpus"] == [("error", "workers/1: 3 of its 4 GPUs answer")]
    assert found["daemons"] == [("error", "login/1: munge is inactive")]
    assert any(state == "error" and "ml.g6e.12xlarge: srun: error" in detail for state, detail in found["job"])
    assert found["container"][0][0] != "ok"


@pytest.mark.alone
def test_nodes_drain_resume_and_refuse_to_lose_a_job_or_the_controller(cluster):
    worker = cluster.machines("workers")[1]
    submit = ["sbatch", "--parsable", "-w", worker.hostname, "-o", "/dev/null", "--wrap", "sleep 60"]
    job = cluster.hp("ssh", "--", *submit).stdout.strip()
    try:
        cluster.sandbox.wait_for(lambda: rows(cluster)["workers/2"]["jobs"] == [job])
        cluster.hp("nodes", "drain", worker.hostname, "--reason", "it's $slow; really")
        row = rows(cluster)["workers/2"]
        assert (row["instance_id"], row["slurm_state"]) == (worker.instance_id, "draining")
        assert row["reason"] == "it's $slow; really"
        assert f"would lose job {job}" in cluster.hp("nodes", "reboot", "workers/2", "--yes", check=False).stderr
        refused = cluster.hp("nodes", "replace", "controller", "--yes", "--force", check=False)
        assert "would lose Slurm's queue" in refused.stderr
        assert cluster.hp("nodes", "replace", "workers/1", check=False).returncode == 2  # nobody to ask
    finally:
        cluster.hp("ssh", "--", "scancel", job)
        cluster.hp("nodes", "resume", "workers")
    cluster.sandbox.wait_for(lambda: rows(cluster)["workers/2"]["slurm_state"] == "idle")
    assert max(map(len, cluster.hp("nodes").stdout.splitlines())) <= 80


def test_logs_show_the_controller_first_or_one_node_and_follow(cluster):
    assert cluster.hp("logs").stdout.startswith("controller/1: ")
    one = cluster.hp("logs", "workers/2").stdout
    assert "[slurmd] started" in one
    with cluster.sandbox.popen("hp", "logs", "workers/2", "--follow", cwd=cluster.folder) as following:
        try:
            assert [following.stdout.readline() for _ in one.splitlines()] == one.splitlines(keepends=True)
        finally:
            following.terminate()


def test_a_failed_create_is_explained_from_the_log_of_the_node_that_failed(foreign, laptop, inside):
    script = b"#!/bin/bash\necho installing\nif nvidia-smi; then echo 'E: no such package'; exit 100; fi\n"
    foreign.sandbox.client("s3").put_object(Bucket=foreign.workshop.bucket, Key="src/on_create.sh", Body=script)
    explained = explain_failure(Aws("us-west-2"), LiveCluster.parse(foreign.create().describe()))
    assert "On workers (i-" in explained.message
    assert "| E: no such package" in explained.message
    assert "On head" not in explained.message
    instance_id = explained.fix.split()[2].rstrip("`")
    me = laptop(foreign)
    assert "E: no such package\n" in me.hp("logs", instance_id).stdout
    foreign.delete()
    assert f"workers/{instance_id}: E: no such package\n" in me.hp("logs", "workers").stdout


@pytest.mark.parametrize("command", ["status", "nodes", "doctor", "data status /fsx/dataset", "job submit -- true"])
def test_a_command_describes_the_cluster_once(cluster, laptop, command):
    me = laptop(cluster)
    me.hp("ssh", "--", "true")  # ssh's helper is a program of its own
    me.new_calls()
    words, dash, rest = command.partition(" --")
    me.hp(words, *(dash + rest).split(), check=False)
    assert me.new_calls().count("DescribeCluster") <= 1
