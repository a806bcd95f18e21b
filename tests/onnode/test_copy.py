import os
import tempfile
from pathlib import Path
from unittest import mock

import boto3
import pytest
from botocore.config import Config
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperpod.access.copy import presigning_client
from hyperpod.onnode import copy
from hyperpod.onnode.copy import CopyError, find_destinations, read_parts, survey, write_parts


@settings(max_examples=25)
@given(st.dictionaries(st.text("ab '$\né", min_size=1, max_size=4), st.binary(max_size=20), max_size=5))
def test_files_survive_any_cut_into_parts(files):
    with tempfile.TemporaryDirectory() as scratch, mock.patch("hyperpod.onnode.copy.PART", 4):
        source, copy = Path(scratch, "from"), Path(scratch, "to")
        source.mkdir()
        for name, content in files.items():
            (source / name).write_bytes(content)
        entries = survey([str(source)])
        parts = list(read_parts([str(source)], entries))
        write_parts([str(copy)], entries, parts)
        assert len(parts) == -(-sum(map(len, files.values())) // 4)
        assert {path.name: path.read_bytes() for path in copy.iterdir()} == files


@pytest.mark.parametrize(
    ("sources", "destination", "expected"),
    [
        (["x/a"], "folder", ["folder/a"]),
        (["x/a/"], "folder", ["folder/a"]),
        (["x/."], "folder", ["folder/."]),
        (["a"], "new", ["new"]),
        (["a", "b"], "new/", ["new/a", "new/b"]),
        (["a", "b"], "new", "not a folder"),
        (["a"], "no/new", "there is no folder no"),
        (["x/a", "y/a"], "folder", "the same name"),
    ],
)
def test_destinations_are_those_of_cp(tmp_path, monkeypatch, sources, destination, expected):
    monkeypatch.chdir(tmp_path)
    os.mkdir("folder")
    if isinstance(expected, str):
        with pytest.raises(CopyError, match=expected):
            find_destinations(sources, destination)
    else:
        assert find_destinations(sources, destination) == expected


@pytest.fixture
def checkpoint(tmp_path):
    (tmp_path / "new").write_bytes(b"new weights")
    (tmp_path / "old").write_bytes(b"old")
    return tmp_path / "new", survey([str(tmp_path / "new")])


def test_a_copy_that_breaks_off_leaves_the_old_file_and_nothing_else(tmp_path, checkpoint):
    with pytest.raises(CopyError, match="the data ended"):
        write_parts([str(tmp_path / "old")], checkpoint[1], [b"new wei"])
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"new": b"new weights", "old": b"old"}


@pytest.mark.parametrize("rewritten", [b"new", b"NEW WEIGHTS"])
def test_a_file_that_is_rewritten_meanwhile_is_not_copied(checkpoint, rewritten):
    path, entries = checkpoint
    path.write_bytes(rewritten)
    os.utime(path, (1, 1))
    with pytest.raises(CopyError, match="changed while"):
        list(read_parts([str(path)], entries))


def test_a_damaged_part_is_refused():
    with pytest.raises(CopyError, match="damaged"):
        copy.checked(b"data", copy.checksum(b"date"))


def test_nothing_is_written_outside_the_destination(tmp_path, checkpoint):
    with pytest.raises(CopyError, match="outside"):
        write_parts([str(tmp_path / "into")], [checkpoint[1][0]._replace(path="../old")], [b"new weights"])
    assert (tmp_path / "old").read_bytes() == b"old"


def test_a_presigned_url_names_the_region_so_that_a_new_bucket_does_not_redirect(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    session = boto3.Session(region_name="eu-west-1")
    signer = presigning_client(session, session.client("s3", config=Config(signature_version="s3v4")))
    url = signer.generate_presigned_url("get_object", {"Bucket": "data", "Key": "k"})
    assert url.startswith("https://data.s3.eu-west-1.amazonaws.com/k?X-Amz-Algorithm=AWS4-HMAC-SHA256")
