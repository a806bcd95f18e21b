import json
import random
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from hyperpod.access.connection import Connection
from hyperpod.access.runtime import Runtime
from hyperpod.access.ssm import Unreachable
from hyperpod.errors import HyperPodError
from hyperpod.names import data_bucket
from hyperpod.onnode.jobs.requests import read_text
from hyperpod.portable.slurm import run_slurm
from hyperpod.programs import NoAnswer
from hyperpod.target import Target


def test_exec_labels_output_sums_up_failures_and_opens_one_login(cluster, laptop):
    me, second = laptop(cluster), cluster.machines("workers")[1].hostname
    script = 'echo "$0"; echo warning >&2; test "$(hostname)" != "$1" || exit 9'
    done = me.hp("exec", "--all", "--", "sh", "-c", script, "it's $5", second, check=False)
    labels = ["controller/1", "login/1", "workers/1", "workers/2"]
    assert sorted(line.split(None, 1) for line in done.stdout.splitlines()) == [[f"{n}:", "it's $5"] for n in labels]
    assert done.stderr.endswith("warning\nfailed on 1 of 4 nodes\n  exit status 9: workers/2\n")
    assert done.returncode == 9
    assert me.new_calls().count("StartSession") == 2

    late = json.loads(me.hp("exec", "--json", "--timeout", "0.5", "--", "sleep", "91.7", check=False).stdout)
    assert [(each["node"], each["status"]) for each in late] == [("workers/1", None), ("workers/2", None)]
    cluster.sandbox.wait_for(
        lambda: cluster.node_exec("workers", "pgrep", "-f", "^sleep 91.7", check=False).returncode, 30
    )


def test_a_foreign_cluster_with_no_shared_home_bucket_or_slurm_is_still_served(foreign, laptop):
    me, worker = laptop(foreign), foreign.create().machine("workers")
    assert me.hp("exec", "--", "echo ran >> count; cat count").stdout == "workers/1: ran\n"

    content = random.Random(1).randbytes(40_000) * 14
    (me.folder / "big").write_bytes(content)
    assert "through SSM" in me.hp("cp", "big", ":a b/").stderr
    me.hp("cp", ":a b/big", "back")
    assert (me.folder / "back").read_bytes() == content
    foreign.sandbox.faults(scope=me.key, ssm_not_connected=True)
    me.hang_up()
    listed = me.hp("nodes")
    assert worker.instance_id in listed.stdout
    assert "Slurm's view is missing" in listed.stderr


def test_cp_copies_a_folder_both_ways_through_s3_and_leaves_nothing_there(cluster, tmp_path):
    source, remote = tmp_path / "my $data", f"cp-{secrets.token_hex(4)}"
    (source / "empty folder").mkdir(parents=True)
    files = {"weights.bin": random.Random(2).randbytes(9 * 2**20), "it's.txt": b"text\r\n", "nothing": b""}
    for name, content in files.items():
        (source / name).write_bytes(content)
    (source / "latest").symlink_to("weights.bin")

    assert "Would copy 4 files" in cluster.hp("cp", "--dry-run", source, f":{remote}/").stderr
    assert cluster.node_exec("login", "test", "-e", f"/fsx/ubuntu/{remote}", check=False).returncode == 1
    assert "through SSM" not in cluster.hp("cp", source, f":{remote}/").stderr
    assert "through SSM" not in cluster.hp("cp", f":~/{remote}/my*", tmp_path / "back").stderr
    assert {name: (tmp_path / "back" / name).read_bytes() for name in files} == files
    assert (tmp_path / "back" / "latest").is_symlink()
    assert (tmp_path / "back" / "empty folder").is_dir()

    refused = cluster.hp("cp", source / "weights.bin", ":/etc/", check=False)
    assert refused.returncode == 1
    assert "/etc/weights.bin: Permission denied" in refused.stderr
    bucket = data_bucket("123456789012", "us-west-2", cluster.name)
    left = cluster.sandbox.client("s3").list_object_versions(Bucket=bucket, Prefix="transfer/")
    assert not left.keys() & {"Versions", "DeleteMarkers"}
    cluster.node_exec("login", "rm", "-r", f"/fsx/ubuntu/{remote}")


def test_a_connection_tells_a_failed_command_from_a_lost_login_and_resends_neither(
    cluster, inside, monkeypatch, tmp_path
):
    monkeypatch.setenv("HP_HOME", str(tmp_path))
    connection, marker = Connection(Target(file=cluster.file)), f"/tmp/{secrets.token_hex(4)}"
    assert connection.run(["exit", "255"], check=False).returncode == 255
    with pytest.raises(HyperPodError, match=r"ls failed on login/1: .*No such file"):
        connection.run(["ls", "/nowhere"])
    with pytest.raises(HyperPodError, match=r"within 0\.2 seconds"):
        connection.run(["sleep", "5"], timeout=0.2)
    with pytest.raises(Unreachable, match="may or may not have run"):
        connection.run(["eval", f"echo once >> {marker}; kill $PPID; sleep 1"])
    assert connection.run(["cat", marker]).stdout == b"once\n"

    with pytest.raises(HyperPodError, match="/etc/shadow: Permission denied"):
        connection.call(read_text, "/etc/shadow")
    assert "root:" in Runtime(connection, sudo=True).call(read_text, "/etc/shadow")
    with pytest.raises(NoAnswer, match=r"within 0\.5 seconds"):
        Runtime(connection, timeout=0.5).call(run_slurm, ["sleep", "60"])
    with ThreadPoolExecutor(11) as pool:  # one more than sshd allows on one login
        done = list(pool.map(lambda n: connection.run(["eval", f"sleep 1; echo {n}"]), range(11)))
    assert [(each.stdout, each.stderr) for each in done] == [(b"%d\n" % n, b"") for n in range(11)]
