import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

import boto3
import pytest
from botocore.config import Config
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperpod.access.copy import presigning_client
from hyperpod.errors import HyperPodError
from hyperpod.onnode.copy import find_destinations, pack, redeem, ticket, unpack


@settings(max_examples=25)
@given(
    st.dictionaries(st.text("ab '$\né", min_size=1, max_size=4), st.binary(max_size=20), max_size=5),
    st.integers(1, 999),
)
def test_files_survive_any_cut_into_parts_and_tar_itself_can_read_them(files, size):
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "from")
        source.mkdir()
        for name, content in files.items():
            (source / name).write_bytes(content)
        whole = b"".join(pack([str(source)], size))
        unpack([f"{scratch}/to"], (whole[at : at + size] for at in range(0, len(whole), size)))
        subprocess.run(["tar", "-x"], input=whole, cwd=scratch, check=True)
        for made in ("to", "0"):
            assert {path.name: path.read_bytes() for path in Path(scratch, made).iterdir()} == files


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
        with pytest.raises(HyperPodError, match=expected):
            find_destinations(sources, destination)
    else:
        assert find_destinations(sources, destination) == expected


@pytest.fixture
def checkpoint(tmp_path):
    (tmp_path / "new").write_bytes(b"new weights")
    (tmp_path / "old").write_bytes(b"old")
    return tmp_path / "new", b"".join(pack([str(tmp_path / "new")], 1))


def test_a_copy_that_breaks_off_leaves_the_old_file_and_nothing_else(tmp_path, checkpoint):
    with pytest.raises(HyperPodError, match="the data ended"):
        unpack([str(tmp_path / "old")], iter([checkpoint[1].partition(b"ghts")[0]]))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"new": b"new weights", "old": b"old"}


@pytest.mark.parametrize("rewritten", [b"new", b"NEW WEIGHTS"])
def test_a_file_that_is_rewritten_meanwhile_is_not_copied(checkpoint, rewritten):
    path = checkpoint[0]
    parts = pack([str(path)], 1)
    next(parts)
    path.write_bytes(rewritten)
    os.utime(path, (1, 1))
    with pytest.raises(HyperPodError, match="changed while"):
        list(parts)


def test_a_damaged_part_is_refused():
    with pytest.raises(HyperPodError, match="damaged"):
        redeem(ticket(b"date", "url", lambda *_: None), lambda _: b"data")


def test_nothing_is_written_outside_the_destination(tmp_path, checkpoint):
    with pytest.raises(HyperPodError, match="outside"):
        unpack([str(tmp_path / "into")], iter([tarfile.TarInfo("0/../old").tobuf()]))
    assert (tmp_path / "old").read_bytes() == b"old"


def test_a_presigned_url_names_the_region_so_that_a_new_bucket_does_not_redirect(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    session = boto3.Session(region_name="eu-west-1")
    signer = presigning_client(session, session.client("s3", config=Config(signature_version="s3v4")))
    url = signer.generate_presigned_url("get_object", {"Bucket": "data", "Key": "k"})
    assert url.startswith("https://data.s3.eu-west-1.amazonaws.com/k?X-Amz-Algorithm=AWS4-HMAC-SHA256")


@pytest.mark.parametrize("nanoseconds", [1_700_000_000_999_999_999, 0, -(10**9) - 1])
def test_a_time_arrives_exactly_and_costs_no_second_header(tmp_path, nanoseconds):
    (source := tmp_path / "from").write_text("x")
    os.utime(source, ns=(0, nanoseconds))
    parts = list(pack([str(source)], 2**20))
    unpack([str(tmp_path / "to")], iter(parts))
    assert ((tmp_path / "to").stat().st_mtime_ns, len(parts[0])) == (nanoseconds, 4 * 512)
