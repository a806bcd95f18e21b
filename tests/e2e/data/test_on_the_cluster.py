"""`hp data` with FSx's links and real nodes."""

import json
import subprocess
import uuid

import pytest

from hyperpod.names import SAVED_PREFIX, data_bucket

GONE = """\
name: {name}
region: us-west-2
groups:
  - {{name: controller, role: controller, type: ml.c5.xlarge}}
  - {{name: workers, role: worker, type: ml.g6e.12xlarge}}
"""


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex[:8]}"


def counts(cluster, path):
    (link,) = json.loads(cluster.hp("data", "status", path, "--json").stdout)["links"]
    return [link[state]["files"] for state in ("uploaded", "visible", "loaded", "unexported")]


def test_a_pushed_tar_is_ubuntus_on_a_worker_and_what_a_job_writes_comes_back(cluster, tree, tmp_path, name):
    tokenized = {
        "train/data-00000-of-00001.arrow": b"tokens",
        "train/state.json": b"{}",
        "val/": None,
        "a b%#日本": b"",
    }
    tar = tmp_path / "tokenized_dataset.tar"
    subprocess.run(["tar", "--owner=0", "--group=0", "-cf", tar, "-C", tree(tokenized), "."], check=True)
    assert "all visible on the cluster" in cluster.hp("data", "push", tar, f"/fsx/dataset/{name}/v1").stdout

    cluster.hp("data", "push", tree({name + ".txt": b"top"}, "top"), "/fsx/dataset")
    assert cluster.node_exec("login", "stat", "-c", "%a", "/fsx/dataset").stdout == "1777\n"  # still everyone's

    job = f"""
        set -e; cd /fsx/dataset/{name}
        find . ! -user ubuntu; find . -type f | sort
        echo more >> v1/train/state.json; touch beside v1/val/new
        mkdir /fsx/results/{name}; cd /fsx/results/{name}
        cat /fsx/dataset/{name}/v1/train/*.arrow > part; mv part checkpoint
    """
    seen = cluster.hp("ssh", "--", "srun", "bash", "-c", job).stdout
    assert seen.splitlines() == sorted(f"./v1/{path}" for path, content in tokenized.items() if content is not None)

    cluster.hp("data", "pull", f"/fsx/results/{name}", tmp_path / "out")
    assert {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()} == {"checkpoint": b"tokens"}


@pytest.mark.alone
def test_uploaded_visible_loaded_and_unexported_are_told_apart(cluster, sandbox, tree, tmp_path, name):
    path, source = f"/fsx/dataset/{name}", tree({"a": b"1", "odd\n: (0x0) name": b"2", f"{name}.stuck": b"3"})
    sandbox.faults(scope=cluster.name, link_lag=1e9)
    late = cluster.hp("data", "push", source, path, "--wait", "0.3", check=False)
    assert (late.returncode, "everything is uploaded" in late.stderr) == (1, True)
    assert counts(cluster, path) == [3, 0, 0, 0]

    sandbox.faults(scope=cluster.name, link_lag=0, link_stuck=[f"{name}.*"])
    assert "Sent 0 files" in cluster.hp("data", "push", source, path).stdout
    assert counts(cluster, path) == [3, 3, 0, 0]

    warming = cluster.hp("data", "warm", path, "--timeout", "2", check=False)
    assert (warming.returncode, f"{path}/{name}.stuck" in warming.stderr) == (1, True)
    cluster.node_exec("workers", "touch", f"{path}/{name}.new", user="ubuntu")
    assert counts(cluster, path) == [3, 3, 2, 1]

    pulling = cluster.hp("data", "pull", path, tmp_path / "out", "--wait", "0.3", check=False)
    assert (pulling.returncode, f"{path}/{name}.new" in pulling.stderr) == (1, True)
    assert len(list((tmp_path / "out").iterdir())) == 3

    sandbox.reset_faults()
    cluster.hp("data", "warm", path)
    assert "inodes used" in cluster.hp("data", "status").stdout


@pytest.mark.alone
def test_a_file_changed_on_the_cluster_is_sent_again_even_before_its_export(cluster, sandbox, tree, name):
    path, source = f"/fsx/dataset/{name}", tree({"edited": b"one", "chmodded": b"one", "same": b"one"})
    cluster.hp("data", "push", source, path, "--user", "ana")
    sandbox.faults(scope=cluster.name, link_stuck=["edited", "chmodded"])
    cluster.node_exec("workers", "sh", "-ec", f"cd {path}; printf two > edited; chmod 600 chmodded", user="ana")
    assert "Sent 2 files" in cluster.hp("data", "push", source, path, "--user", "ana").stdout
    shown = cluster.node_exec("workers", "sh", "-ec", f"cd {path}; cat edited; stat -c ' %U %a' chmodded")
    assert shown.stdout == "one ana 644\n"

    sandbox.faults(scope=cluster.name, link_stuck=[], link_lag=2)
    cluster.node_exec("workers", "rm", f"{path}/same", user="ana")
    assert "Sent 1 file " in cluster.hp("data", "push", source, path, "--user", "ana").stdout
    assert cluster.node_exec("workers", "cat", f"{path}/same").stdout == "one"


def test_a_path_outside_the_links_is_refused_with_the_links(cluster, tree):
    by_name = "--cluster", cluster.name, "--region", "us-west-2"
    for verb, *arguments in (("push", tree({"f": b""}), "/fsx/dataset/../ubuntu"), ("pull", "/fsx/datasets", *by_name)):
        refusal = cluster.hp("data", verb, *arguments, check=False)
        assert refusal.returncode == 1
        assert all(words in refusal.stderr for words in ("outside every link", "/fsx/dataset  s3://", "/fsx/results"))


def test_data_that_does_not_fit_is_refused_before_it_is_sent(cluster, tree, name):
    source = tree({"small": b"1"})
    with open(source / "huge", "wb") as hole:
        hole.truncate(1300 * 2**30)
    refusal = cluster.hp("data", "push", source, f"/fsx/dataset/{name}", check=False)
    assert "the data takes 1.3 TiB and the file system holds 1.2 TiB" in refusal.stderr
    assert "there is nothing at" in cluster.hp("data", "ls", f"/fsx/dataset/{name}", check=False).stderr


def test_results_and_saved_files_are_listed_and_pulled_when_the_cluster_is_gone(sandbox, tmp_path, name):
    s3, bucket = sandbox.client("s3"), data_bucket("123456789012", "us-west-2", name)
    s3.create_bucket(Bucket=bucket, CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    kept = {
        "fsx/results/run/exported": b"1",
        f"{SAVED_PREFIX}/results/run/was-open": b"2",
        f"{SAVED_PREFIX}/ubuntu/exp/checkpoint": b"3",
        "records/manifest": b"ours",
    }
    for key, body in kept.items():
        s3.put_object(Bucket=bucket, Key=key, Body=body)
    (tmp_path / "cluster.yaml").write_text(GONE.format(name=name))

    def ls(*arguments):
        listing = sandbox.run("hp", "data", "ls", "--json", *arguments, cwd=tmp_path)
        return [entry["path"] for entry in json.loads(listing.stdout)]

    assert ls() == ["dataset/", "results/", "ubuntu/"]
    assert ls("/fsx/results/run", "--cluster", name, "--region", "us-west-2") == ["exported", "was-open"]
    sandbox.run("hp", "data", "pull", "/fsx/ubuntu/exp", cwd=tmp_path)
    assert (tmp_path / "exp/checkpoint").read_bytes() == b"3"
