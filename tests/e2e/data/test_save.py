"""The save's program runs here on plain folders; the last test runs it on a controller, as teardown does."""

import os
import random
import shutil
import threading
import uuid

import pytest

from hyperpod.access.connection import Connection
from hyperpod.errors import HyperPodError
from hyperpod.lifecycle_scripts.aws import RoleClient
from hyperpod.onnode.save import restoring, saving
from hyperpod.onnode.save.workers import SharedProgress, Task
from hyperpod.sandbox.minio import minio
from hyperpod.saves import control as data_save
from hyperpod.saves.report import describe_restore, describe_save, read_counts, require_safe
from hyperpod.storage import live_links, own_bucket
from hyperpod.target import Target

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nnot a real one\n"
ODD_NAMES = ["a b+c%20?#&<Error>", "new\nline", "-rf", "ünï/çode", "caf\udce9/\udcff", "/".join(["n" * 240] * 5)]
LINKED = """\
name: saving
region: us-west-2
groups:
  - {name: controller, role: controller, type: ml.c5.xlarge}
  - {name: workers, role: worker, type: ml.c5.xlarge, count: 0}
fsx:
  links:
    - {path: /dataset, export: false}
    - {path: /results}
"""


class FileSystem:
    """One cluster's FSx and its controller's disk."""

    def __init__(self, folder, bucket):
        self.root, self.state, self.bucket = folder / "fsx", folder / "state", bucket
        self.root.mkdir(parents=True)
        self.state.mkdir()

    def write(self, files, mtime=None):
        for path, content in files.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
            if mtime:
                os.utime(self.root / path, (mtime, mtime))
        return self

    def _run(self, action):
        task = Task("", str(self.root), str(self.state), "us-east-1", self.bucket, "stamp")
        return read_counts(action(task, SharedProgress()))

    def save(self):
        return require_safe(self._run(saving.save))

    def restore(self):
        return self._run(restoring.restore)

    def contents(self):
        return {str(p.relative_to(self.root)): p.read_text() for p in self.root.rglob("*") if p.is_file()}

    def everything(self):
        def describe(path):
            s = path.lstat()
            body = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            return oct(s.st_mode), s.st_uid, s.st_gid, s.st_mtime_ns, hash(body)

        return {path.relative_to(self.root): describe(path) for path in self.root.rglob("*")}


@pytest.fixture
def s3(sandbox):
    return sandbox.client("s3", "us-east-1")


@pytest.fixture
def fsx(inside, s3, tmp_path):
    """Each call gives the empty file system of a further cluster. All have the same bucket."""
    bucket = f"save-{uuid.uuid4().hex}"
    s3.create_bucket(Bucket=bucket)
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    return lambda: FileSystem(tmp_path / uuid.uuid4().hex, bucket)


def versions(s3, bucket):
    pages = s3.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix="saved/")
    return len([*pages.search("Versions[]")])


def fill(first):
    first.write({f"ubuntu/{name}": ascii(name) for name in ODD_NAMES})
    first.write({"ubuntu/exp/model.pt": random.Random(1).randbytes(17 * 2**20), "ubuntu/empty": "", "top": "x"})
    (first.root / "ubuntu/exp/latest").symlink_to("model.pt")
    (first.root / "ubuntu/dangling").symlink_to("/nowhere/\udcff")
    (first.root / "ubuntu/no files").mkdir(0o500)
    (first.root / "ubuntu/exp").chmod(0o3770)
    (first.root / "top").chmod(0o751)
    for path in ("ubuntu", "ubuntu/exp/model.pt", "ubuntu/exp/latest"):
        os.lchown(first.root / path, 2001, 2002)
    return first


def test_a_tree_comes_back_exactly_from_a_server_that_checks_signatures_and_checksums(tmp_path, monkeypatch):
    with minio(tmp_path, print) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        RoleClient("us-east-1").s3("PUT", "bucket")
        first, second = fill(FileSystem(tmp_path / "1", "bucket")), FileSystem(tmp_path / "2", "bucket")
        assert first.save()["saved"].files == 11
        assert second.restore()["restored"].files == 11
    assert second.everything() == first.everything()


def test_only_what_changed_is_sent_again_even_after_the_controller_was_replaced(fsx, s3):
    first = fsx().write({"same": "1", "edited": "1", "chmod": "1", "best/model": "1", "last/model": "2"}, mtime=10**9)
    first.save()
    before = versions(s3, first.bucket)
    first.write({"edited": "2"}, mtime=10**9)
    (first.root / "chmod").chmod(0o600)
    (first.root / "best").rename(first.root / "swap")
    (first.root / "last").rename(first.root / "best")
    (first.root / "swap").rename(first.root / "last")
    assert "replaced" not in first.save()
    after = versions(s3, first.bucket)
    assert 4 <= after - before <= 6  # the two folders as well, if their times differ
    for journal in first.state.iterdir():
        journal.write_text("damaged" * 100)
    first.save()
    assert versions(s3, first.bucket) == after
    second = fsx()
    second.restore()
    assert second.everything() == first.everything()


def test_secrets_and_caches_stay_out_of_the_bucket_and_are_named(fsx, s3):
    files = {"u/.hyperpod/secrets/HF": "s", "u/any name": KEY, "u/.cache/pip/w": "c", "u/.cache/scores": "kept"}
    first = fsx().write(files)
    os.mkfifo(first.root / "u/pipe")
    said = describe_save(first.save(), first.bucket, "stamp")
    listed = s3.get_paginator("list_objects_v2").paginate(Bucket=first.bucket, Prefix="saved/").search("Contents[].Key")
    assert [key for key in listed if not key.endswith("/")] == ["saved/u/.cache/scores"]
    for path in ("u/.hyperpod/secrets/", "u/any name", "u/.cache/pip/", "u/pipe"):
        assert f"  /fsx/{path}" in said


@pytest.mark.parametrize("size", [10, 17 * 2**20])
def test_a_later_clusters_save_keeps_the_earlier_file_of_that_name(fsx, s3, size):
    fsx().write({"exp/model": b"1" * size, "exp/only-first": "1"}).save()
    second = fsx().write({"exp/model": "2"})
    assert f"s3://{second.bucket}/records/replaced/stamp/:\n  /fsx/exp/model" in describe_save(
        second.save(), second.bucket, "stamp"
    )
    earlier = s3.get_object(Bucket=second.bucket, Key="records/replaced/stamp/exp/model")
    assert (earlier["Body"].read() == b"1" * size, earlier["Metadata"]["file-owner"]) == (True, "0")
    third = fsx()
    third.restore()
    assert third.contents() == {"exp/model": "2", "exp/only-first": "1"}


def test_a_restore_destroys_nothing_and_follows_no_symlink(fsx, tmp_path):
    saved = {"u/newer": "saved", "u/older": "saved", "u/.bashrc": "edited", "moved/file": "saved"}
    fsx().write(saved, mtime=10**9).save()
    second = fsx().write({"u/newer": "mine"}).write({"u/older": "mine"}, mtime=1)
    shutil.copy("/etc/skel/.bashrc", second.root / "u")
    (tmp_path / "outside").mkdir()
    (second.root / "moved").symlink_to(tmp_path / "outside")
    expected = {"u/newer": "mine", "u/older": "saved", "u/older.before-restore": "mine", "u/.bashrc": "edited"}
    assert "a newer file has the name:\n  /fsx/u/newer" in describe_restore(second.restore(), second.bucket)
    assert second.contents() == expected
    assert "restored" not in second.restore()
    assert (second.contents(), os.listdir(tmp_path / "outside")) == (expected, [])


def test_what_was_deleted_after_a_restore_stays_in_the_bucket_but_does_not_return(fsx, s3):
    fsx().write({"exp/latest/model": "1", "exp/kept": "1"}).save()
    second, third = fsx(), fsx()
    second.restore()
    shutil.rmtree(second.root / "exp/latest")
    second.write({"exp/latest": "now a file"}).save()
    third.restore()
    assert third.contents() == {"exp/latest": "now a file", "exp/kept": "1"}
    assert s3.get_object(Bucket=third.bucket, Key="saved/exp/latest/model")["Body"].read() == b"1"


def test_a_restore_that_was_cut_short_finishes_its_folders(fsx):
    first, second = fsx().write({"u/exp/a": "1"}), fsx()
    os.chown(first.root / "u", 1000, 1000)
    first.save()
    (second.root / "u").mkdir(restoring.UNFINISHED)
    second.restore()
    assert second.everything() == first.everything()


def test_a_file_that_keeps_changing_fails_the_save_by_name(fsx):
    first, done = fsx().write({"train.log": ""}), threading.Event()

    def append():
        while not done.wait(0.002):
            with open(first.root / "train.log", "a") as log:
                log.write("step\n")

    writer = threading.Thread(target=append)
    writer.start()
    try:
        with pytest.raises(HyperPodError, match=r"keep changing.*\n  /fsx/train.log"):
            first.save()
    finally:
        done.set()
        writer.join()
    assert first.save()["saved"].size == (first.root / "train.log").stat().st_size


def test_a_controller_saves_all_that_links_have_not_and_outlives_the_connection(
    new_cluster, sandbox, s3, inside, monkeypatch
):
    cluster = new_cluster(LINKED)
    target = Target(file=cluster.file)
    bucket, connection = own_bucket(target), Connection(target, "controller")

    def shell(script):
        return cluster.node_exec("controller", "sh", "-ec", script).stdout

    def keys(prefix):
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return {key.removeprefix(prefix) for key in pages.search("Contents[].Key") if key and not key.endswith("/")}

    s3.put_object(Bucket=bucket, Key="fsx/dataset/imported", Body=b"from S3")
    shell("echo 1 > /fsx/results/exported; echo 2 > /fsx/results/moved; echo 4 > /fsx/results/new")
    sandbox.wait_for(lambda: keys("fsx/") == {"dataset/imported", "results/exported", "results/moved", "results/new"})
    sandbox.wait_for(lambda: "imported" in shell("ls /fsx/dataset"))
    sandbox.faults(scope="saving", link_stuck=["stuck*"], link_lag=2)
    shell("cd /fsx; mv results/moved dataset; for f in results/late results/stuck ubuntu/model; do echo 3 > $f; done")
    links = live_links(target)
    assert data_save.unsaved(connection, links, "/fsx/dataset")["unsaved"].files == 1
    assert "ubuntu/model" in data_save.unsaved(connection, links)["unsaved"].paths

    monkeypatch.setenv("HP_EXPORT_WAIT_SECONDS", "3")
    said = []
    hang_up = ["ssh", *connection.ssh_options(), "-O", "exit", connection.node.instance_id]
    cut = threading.Timer(1.5, sandbox.run, hang_up)
    cut.start()
    summary = data_save.save(connection, bucket, links, said.append)
    cut.join()
    assert any("connection dropped" in line for line in said)
    assert {"ubuntu/model", "dataset/moved", "results/stuck"} <= keys("saved/")
    assert "dataset/imported" not in keys("saved/")
    assert "results/late" in keys("fsx/")
    assert "/fsx/ubuntu/.ssh/id_ed25519" in summary

    # Flags and size fit the old object, and CloudWatch is silent about the queue.
    sandbox.faults(scope="saving", link_lag=1e9, no_export_metric=True)
    shell("mv /fsx/results/new /fsx/results/exported")
    monkeypatch.setenv("HP_EXPORT_WAIT_SECONDS", "0")
    data_save.save(connection, bucket, links, print)
    assert s3.get_object(Bucket=bucket, Key="saved/results/exported")["Body"].read() == b"4\n"

    shell("rm /fsx/ubuntu/model")
    assert data_save.restore(connection, bucket, print).startswith("Restored 1 file ")
    monkeypatch.setattr(data_save, "MOUNT", "/mnt")  # an empty folder, as /fsx is when its mount has failed
    with pytest.raises(HyperPodError, match="/mnt is not mounted"):
        data_save.save(connection, bucket, [], print)
