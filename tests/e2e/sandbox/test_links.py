"""The sandbox's links against moto's S3, one step at a time."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import boto3
import pytest
from moto import mock_aws

from hyperpod.sandbox import lustre

EVERYTHING = {"Events": ["NEW", "CHANGED", "DELETED"]}
OWNED = {"file-owner": "1000", "file-group": "1001", "file-permissions": "0100640", "file-mtime": "5000000001ns"}


class Linked:
    def __init__(self, folder, s3):
        self.s3, self.links = s3, lustre.Links(folder, lambda: s3)
        self.root = folder / "fsx/fs-1/data"

    def add(self, **changes):
        association = {
            "AssociationId": "dra-1",
            "FileSystemId": "fs-1",
            "FileSystemPath": "/data",
            "DataRepositoryPath": "s3://bucket/p/",
            "S3": {"AutoImportPolicy": EVERYTHING, "AutoExportPolicy": EVERYTHING},
        }
        self.links.add(association | changes)

    def put(self, path, body=b"", metadata=None):
        self.s3.put_object(Bucket="bucket", Key=f"p/{path}", Body=body, Metadata=metadata or {})
        self.links.notify("bucket", f"p/{path}")
        self.links.step()

    def paths(self):
        self.links.step()
        return [item["Key"][2:] for item in self.s3.list_objects_v2(Bucket="bucket").get("Contents", ())]

    def head(self, path):
        self.links.step()
        return self.s3.head_object(Bucket="bucket", Key=f"p/{path}")

    def lfs(self, command, path):
        argv = [sys.executable, "-SE", Path(lustre.__file__).with_name("lfs"), command, path]
        return subprocess.check_output(argv, cwd=self.root, text=True).removeprefix(f"{path}: ").strip()


@pytest.fixture(scope="module")
def s3():
    with mock_aws():
        yield boto3.client("s3", "us-east-1", endpoint_url="https://s3.amazonaws.com")  # answered inside this process


@pytest.fixture
def linked(tmp_path, s3):
    s3.create_bucket(Bucket="bucket")
    linked = Linked(tmp_path, s3)
    yield linked
    linked.links.remove("dra-1")
    for key in linked.paths():
        s3.delete_object(Bucket="bucket", Key=f"p/{key}")


def ownership(path):
    status = path.lstat()
    return status.st_mode, status.st_uid, status.st_gid


def test_an_object_arrives_with_its_metadata_or_else_belongs_to_root(linked):
    linked.add()
    linked.put("a/owned", b"x", OWNED)
    linked.put("bare", b"y", {"file-mtime": "5000"})
    linked.put("link", b"a/owned", {"file-permissions": "0120777"})
    assert ownership(linked.root / "a/owned") == (0o100640, 1000, 1001)
    assert ownership(linked.root / "a") == (0o40755, 0, 0)
    assert ownership(linked.root / "bare") == (0o100755, 0, 0)
    assert [(linked.root / name).stat().st_mtime_ns for name in ("a/owned", "bare")] == [5000000001, 5000000000]
    assert (linked.root / "link").read_bytes() == b"x"
    assert linked.paths() == ["a/owned", "bare", "link"]


@pytest.mark.parametrize("asked", [True, False])
def test_existing_objects_are_imported_only_when_asked(linked, asked):
    linked.put("old")
    linked.add(BatchImportMetaDataOnCreate=asked)
    assert (linked.root / "old").exists() == asked


def test_keys_that_are_not_paths_or_lead_through_a_symlink_are_not_imported(linked, tmp_path):
    linked.add()
    (tmp_path / "outside").mkdir()
    linked.put("out", os.fsencode(tmp_path / "outside"), {"file-permissions": "0120777"})
    for key in ("out/x", "a//b", "x" * 256):
        linked.put(key)
    assert os.listdir(linked.root) == ["out"]
    assert not os.listdir(tmp_path / "outside")


@pytest.mark.parametrize("load", ["read", "restore"])
def test_a_file_is_released_until_it_is_read_or_restored(linked, load):
    linked.add()
    linked.put("f", b"x", OWNED)
    assert linked.lfs("hsm_state", "f") == "(0x0000000d) released exists archived, archive_id:1"
    if load == "read":
        (linked.root / "f").read_bytes()
    else:
        linked.links.stuck = ["f"]
        linked.lfs("hsm_restore", "f")
        linked.links.step()
        assert linked.lfs("hsm_action", "f").startswith("RESTORE")
        linked.links.stuck = []
        linked.links.step()
        assert linked.lfs("hsm_action", "f") == "NOOP"
    assert linked.lfs("hsm_state", "f") == "(0x00000009) exists archived, archive_id:1"


def test_a_file_is_exported_once_closed_and_again_after_chmod_but_not_after_touch(linked):
    linked.add()
    with (linked.root / "f").open("w") as file:
        file.write("result")
        assert linked.paths() == []
    first = linked.head("f")["Metadata"]
    os.utime(linked.root / "f", (1, 1))
    assert linked.head("f")["Metadata"] == first
    (linked.root / "f").chmod(0o600)
    assert linked.head("f")["Metadata"]["file-permissions"] == "0100600"
    (linked.root / "f").rename(linked.root / "g")
    assert linked.paths() == ["g"]


def test_lag_holds_exports_and_removing_the_link_loses_them(linked):
    linked.add()
    linked.put("f", b"x", OWNED)
    linked.links.lag = math.inf
    shutil.copy2(linked.root / "f", linked.root / "copy")
    (linked.root / "f").write_text("changed")
    assert linked.paths() == ["f"]
    assert linked.lfs("hsm_state", "f") == "(0x0000000b) exists dirty archived, archive_id:1"
    assert linked.lfs("hsm_state", "copy") == "(0x00000000)"
    assert linked.links.oldest_queued("fs-1") > 0
    linked.links.remove("dra-1")
    linked.links.lag = 0
    assert linked.paths() == ["f"]


def test_a_link_that_only_imports_leaves_the_bucket_alone(linked):
    linked.add(S3={"AutoImportPolicy": EVERYTHING})
    linked.put("only copy", b"x")
    (linked.root / "only copy").unlink()
    (linked.root / "new").touch()
    assert linked.paths() == ["only copy"]


def test_deleted_objects_disappear(linked):
    linked.add()
    linked.put("d/")
    linked.put("d/f")
    linked.s3.delete_objects(Bucket="bucket", Delete={"Objects": [{"Key": "p/d/"}, {"Key": "p/d/f"}]})
    linked.links.notify("bucket")
    linked.links.step()
    linked.links.step()
    assert os.listdir(linked.root) == []


def test_a_file_deleted_during_its_export_does_not_come_back(linked, monkeypatch):
    put_object = linked.s3.put_object

    def put_and_lose(**request):
        reply = put_object(**request)
        (linked.root / "f").unlink()
        linked.links.notify("bucket", request["Key"])
        return reply

    monkeypatch.setattr(linked.s3, "put_object", put_and_lose)
    linked.add()
    (linked.root / "f").touch()
    linked.links.step()
    assert linked.paths() == os.listdir(linked.root) == []
