import json

import pytest


def edit(cluster, old, new):
    text = cluster.file.read_text()
    assert old in text
    cluster.file.write_text(text.replace(old, new))


def counts(cluster):
    groups = cluster.sandbox.client("sagemaker").describe_cluster(ClusterName=cluster.name)["InstanceGroups"]
    return {group["InstanceGroupName"]: group["CurrentCount"] for group in groups}


def assert_refused(cluster, old, new, *expected):
    """Under --skip-preview, and with no call but a read."""
    before, key = cluster.file.read_text(), f"reader-{cluster.name}"
    edit(cluster, old, new)
    result = cluster.up(check=False, env={"AWS_ACCESS_KEY_ID": key})
    cluster.file.write_text(before)
    assert result.returncode
    assert "Traceback" not in result.stdout
    for words in expected:
        assert words in result.stdout
    made = {call["operation"] for call in cluster.sandbox.calls() if call["caller"] == key}
    assert made
    assert not [name for name in made if not name.startswith(("Describe", "Get", "List", "Head", "StartSession"))]


@pytest.mark.full
def test_dangerous_edits_are_refused_and_safe_ones_happen_in_place(small):
    cluster = small("edited", "fsx: {size_gib: 2400}\n")
    sagemaker = cluster.sandbox.client("sagemaker")
    arn = sagemaker.describe_cluster(ClusterName="edited")["ClusterArn"]
    assert_refused(cluster, "name: edited", "name: other\nnetwork: {cidr: 10.1.0.0/16}", "name from edited", "network")
    assert_refused(cluster, "g5.8xlarge, count: 1}\nfsx: {size_gib: 2400}", "g5.4xlarge}", "shrink", "workers-2")

    edit(cluster, "count: 1}", "count: 2}\n  - {name: cpu, role: worker, type: ml.m5.xlarge}")
    edit(cluster, "2400", "4800")
    cluster.sandbox.faults(scope="edited", fail_update="capacity")
    rolled_back = cluster.up(check=False)
    assert (rolled_back.returncode != 0, "capacity" in rolled_back.stdout) == (True, True)
    assert counts(cluster) == {"controller": 1, "workers": 1}

    cluster.sandbox.reset_faults()
    assert "3 workers" in cluster.hp("up", "--yes").stdout
    assert counts(cluster) == {"controller": 1, "workers": 2, "cpu": 1}
    assert sagemaker.describe_cluster(ClusterName="edited")["ClusterArn"] == arn
    assert json.loads(cluster.hp("status", "--json").stdout)["file_system"]["size_gib"] == 4800


@pytest.mark.full
def test_zone_deployment_type_and_threads_are_refused(small):
    cluster = small("pinned", "zone: us-west-2a\n")
    assert_refused(cluster, "us-west-2a", "us-west-2b", "zone from us-west-2a to us-west-2b", "hp up --restore")
    assert_refused(cluster, "zone:", "fsx: {deployment: SCRATCH_2}\nzone:", "fsx.deployment")
    edit(cluster, "zone: us-west-2a\n", "")
    cluster.run("pulumi", "up", "--yes", "--skip-preview", "--expect-no-changes")


@pytest.mark.full
def test_a_link_with_unexported_files_cannot_be_dropped_until_they_are_exported(small):
    cluster = small("linked", "fsx:\n  links:\n    - path: /dataset\n    - path: /results\n")
    cluster.sandbox.faults(scope="linked", link_stuck=["held-*"])
    cluster.node_exec("controller", "sh", "-c", "echo 1 > /fsx/results/held-1", user="ubuntu")
    assert_refused(cluster, "    - path: /results\n", "", "/fsx/results", "1 file")

    cluster.sandbox.reset_faults()
    cluster.sandbox.wait_for(lambda: "held-1" in cluster.hp("data", "ls", "/fsx/results", check=False).stdout)
    edit(cluster, "    - path: /results\n", "")
    cluster.up()
    assert [link["path"] for link in json.loads(cluster.hp("status", "--json").stdout)["links"]] == ["/fsx/dataset"]


@pytest.mark.full
def test_groups_are_reordered_shrunk_and_removed_but_never_under_a_job(small):
    cluster = small("regrouped", "  - {name: cpu, role: worker, type: ml.m5.xlarge}\n")
    head, controller, workers, cpu = cluster.file.read_text().split("  - ")
    cluster.file.write_text("  - ".join((head, cpu, workers, controller)))
    before = len(cluster.sandbox.calls())
    cluster.up(env={"AWS_ACCESS_KEY_ID": "reorder"})
    assert "UpdateCluster" not in {c["operation"] for c in cluster.sandbox.calls()[before:] if c["caller"] == "reorder"}

    cluster.hp("ssh", "--", "sbatch", "-p", "ml.m5.xlarge", "--output=/dev/null", "--wrap=sleep 900")
    cluster.sandbox.wait_for(lambda: "RUNNING" in cluster.hp("ssh", "--", "squeue", "-o", "%T").stdout)
    assert_refused(cluster, f"  - {cpu}", "", "busy")

    cluster.hp("ssh", "--", "scancel", "--me")
    cluster.sandbox.wait_for(lambda: not cluster.hp("ssh", "--", "squeue", "-h").stdout)
    edit(cluster, f"  - {cpu}", "")
    edit(cluster, "count: 1", "count: 0")
    assert "no workers" in cluster.hp("up", "--yes").stdout
    assert counts(cluster) == {"controller": 1, "workers": 0}


@pytest.mark.full
def test_going_back_after_a_refused_growth_keeps_the_file_system(small, census):
    cluster = small("stunted", "fsx: {size_gib: 1200}\n")
    before = json.loads(cluster.hp("status", "--json").stdout)["file_system"]
    cluster.sandbox.faults(scope="stunted", fail={"UpdateFileSystem": "ServiceLimitExceeded"})
    edit(cluster, "1200", "2400")
    assert cluster.up(check=False).returncode
    cluster.sandbox.reset_faults()

    edit(cluster, "2400", "1200")
    assert "did not grow to 2400" in cluster.up(check=False).stdout
    cluster.hp("up", "--yes")
    assert json.loads(cluster.hp("status", "--json").stdout)["file_system"] == before
    assert census("stunted")["file system"] == 1


@pytest.mark.full
def test_a_new_link_never_imports_over_files_and_its_export_can_be_switched(small, sandbox):
    s3 = sandbox.client("s3")
    s3.create_bucket(Bucket="lab-corpus", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    s3.put_bucket_versioning(Bucket="lab-corpus", VersioningConfiguration={"Status": "Enabled"})
    s3.put_object(Bucket="lab-corpus", Key="v1/notes", Body=b"theirs")
    cluster = small("relinked", "fsx:\n  links: []\n")
    link = "[{path: /corpus, s3: 's3://lab-corpus/v1/', export: true}]"
    cluster.node_exec("controller", "sh", "-c", "mkdir /fsx/corpus && echo mine > /fsx/corpus/notes")
    assert_refused(cluster, "[]", link, "overwrite 1 file", "/fsx/corpus")

    cluster.node_exec("controller", "mv", "/fsx/corpus/notes", "/fsx/ubuntu")
    for old, new, export in (("[]", link, True), ("true", "false", False), ("false", "true", True)):
        edit(cluster, old, new)
        cluster.up()
        assert [link["export"] for link in json.loads(cluster.hp("status", "--json").stdout)["links"]] == [export]


@pytest.mark.full
def test_in_service_is_not_ready_while_a_link_or_slurm_is_broken(small):
    cluster = small("unready")
    cluster.node_exec("controller", "/opt/slurm/bin/scontrol", "update", "partition=ml.g5.8xlarge", "state=inactive")
    refused = cluster.hp("up", "--yes", check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    for words in ("a test job on partition ml.g5.8xlarge failed", "srun: error", "billing"):
        assert words in refused.stderr

    cluster.sandbox.faults(scope="unready", misconfigure_links="the notification is gone")
    assert "MISCONFIGURED: the notification is gone" in cluster.hp("up", "--yes", check=False).stderr
