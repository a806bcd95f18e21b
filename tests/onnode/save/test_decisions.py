import errno
import hashlib
import os
import stat
import tempfile
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperpod.errors import HyperPodError
from hyperpod.lifecycle_scripts.aws import AwsError, Reply
from hyperpod.onnode.save import exports, store, tree
from hyperpod.onnode.save.saving import Batch, save_batch, updated_index
from hyperpod.onnode.save.store import Index, Objects
from hyperpod.onnode.save.tree import Content, walk
from hyperpod.onnode.save.workers import Link, Tally, Task, Worker
from hyperpod.portable.hsm import InS3, LustreFile, judge_file, parse_states
from hyperpod.portable.s3 import Object
from hyperpod.saves.report import describe_save, read_counts, require_safe


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("ana/.hyperpod/secrets/", "secret"),
        ("ubuntu/.cache/huggingface/token", "secret"),
        ("ubuntu/.aws/credentials", "secret"),
        ("ubuntu/.config/enroot/.credentials", "secret"),
        ("ubuntu/.cache/pip/", "cache"),
        ("ubuntu/.ssh/hyperpod-kit_known_hosts", "cache"),
        ("ubuntu/.cache/huggingface/hub/models--meta--llama/blobs/", "cache"),
        ("ubuntu/code/__pycache__/a.cpython-310.pyc", "cache"),
        ("ubuntu/.hyperpod/", None),
        ("ubuntu/.aws/config", None),
        ("ubuntu/.cache/", None),
        ("ubuntu/.cache/my-results/", None),
        ("ubuntu/.cache/huggingface/datasets/", None),
        ("ubuntu/.cache/huggingface/hub/my-finetune/", None),
        ("ubuntu/exp/cache/", None),
        ("ubuntu/exp/secrets/", None),
        ("ubuntu/exp/token", None),
        ("ubuntu/exp/run.netrc", None),
        ("ubuntu/code/__pycache__/results.csv", None),
    ],
)
def test_only_known_secrets_and_caches_are_left_out(path, reason):
    assert tree.left_out_as("/nowhere", path) == reason


def test_an_image_is_a_cache_only_if_it_came_from_a_registry(tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("pulled.sqsh", "pulled.json", "own.sqsh", "notes.json", "overwritten.sqsh", "overwritten.json"):
        (tmp_path / "images" / name).write_text('{"size": 12}')
    (tmp_path / "images/overwritten.sqsh").write_text("saved by hand")
    assert [path for path, reason in walk(str(tmp_path)) if reason] == ["images/pulled.json", "images/pulled.sqsh"]


@pytest.mark.parametrize(
    ("content", "secret"),
    [
        (b"-----BEGIN OPENSSH PRIVATE KEY-----\nabc", True),
        (b"\n-----BEGIN PRIVATE KEY-----\nabc", True),
        (b"hf_" + b"a" * 34 + b"\n", True),
        (b"-----BEGIN CERTIFICATE-----\nabc", False),
        (b"HEADER = '-----BEGIN RSA PRIVATE KEY-----'", False),
        (b"hf_" + b"a" * 34 + b",0.93\n", False),
    ],
)
def test_keys_and_tokens_are_known_by_their_content(content, secret):
    assert tree.is_secret(content) == secret


any_name = st.binary(min_size=1, max_size=254).map(lambda name: os.fsdecode(name.replace(b"/", b"x")) + "x")
long_name = st.sampled_from(["n" * 255, "é" * 127, "\udcff" * 255, "." * 255])


@given(st.sets(st.lists(any_name | long_name, min_size=1, max_size=8).map("/".join), max_size=4))
def test_every_path_gets_a_key_of_its_own_that_s3_takes(paths):
    names = {store.saved_name(path) for path in paths}
    assert len(names) == len(paths)
    for name in names:
        assert len(f"{store.REPLACED}2030-01-01T000000Z-abcd/{name}".encode()) <= 1024
        assert not {"", ".", ".."} & {*name.split("/")}
        assert max(map(len, name.encode().split(b"/"))) <= 255


def test_stored_names_and_parts_never_change():
    assert store.saved_name("a b/é+%\n") == "a b/é+%\n"
    assert store.saved_name("caf\udce9/x") == "caf_~dafd66c0b98965e6/x"
    assert store.parts_of(0) == [(0, 0)]
    assert store.parts_of(2**24 + 1) == [(0, 2**24), (2**24, 1)]
    assert len(store.parts_of(2**40)) == 10_000


paths = st.lists(st.text("a-0é", min_size=1, max_size=2), min_size=1, max_size=3).map("/".join)


@given(st.lists(paths, max_size=8))
def test_a_walk_finds_everything_in_the_order_of_a_listing(folders):
    with tempfile.TemporaryDirectory() as root:
        for folder in folders:
            os.makedirs(f"{root}/{folder}", exist_ok=True)
            Path(root, f"{folder}.txt").touch()
        expected = [str(path.relative_to(root)) + "/" * path.is_dir() for path in Path(root).rglob("*")]
        assert [path for path, _ in walk(root)] == sorted(expected, key=str.encode)


def test_a_walk_covers_more_folders_than_it_reads_ahead_and_follows_no_symlink(tmp_path):
    for number in range(70):
        (tmp_path / str(number) / "inner").mkdir(parents=True)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len([*walk(str(tmp_path))]) == 141


def store_over(answer):
    store = Objects("us-west-2")
    store._s3 = answer
    return store


@given(st.sets(paths), st.sets(paths | paths.map("{}/".format)), st.integers(1, 4))
def test_looking_up_names_agrees_with_the_bucket_however_it_pages(stored, wanted, page_size):
    def listing(method, bucket, query):
        after = query.get("continuation-token") or query.get("start-after", "")
        rest = sorted(f"p/{name}" for name in stored if f"p/{name}" > after)
        page = rest[:page_size]
        facts = "<Size>1</Size><ETag>0</ETag><LastModified>2020-01-01T00:00:00.000Z</LastModified>"
        contents = "".join(f"<Contents><Key>{quote_plus(key)}</Key>{facts}</Contents>" for key in page)
        more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{page and page[-1]}</NextContinuationToken>"
        return Reply(200, {}, (contents + more * (len(rest) > page_size)).encode())

    expected = {w for w in wanted if w in stored or (w.endswith("/") and any(s.startswith(w) for s in stored))}
    assert store_over(listing).look_up("bucket", "p/", wanted).keys() == expected


def test_bytes_that_arrive_wrong_are_refused_in_both_directions():
    store = store_over(lambda *_, **__: Reply(200, {"etag": '"0123"'}, b"damaged"))
    with pytest.raises(AwsError, match="does not match its checksum"):
        store.upload("bucket", "key", SimpleNamespace(size=1, read=lambda *_: b"x"), {})
    with pytest.raises(AwsError, match="does not match its checksum"):
        store.download("bucket", Object("key", 7, "0123", 0), lambda *_: None)


def test_states_are_read_whatever_the_names_hold():
    files = ["/fsx/a: (0x00000009)\nb", "/fsx/c", "/fsx/gone", "/fsx/d"]
    output = b"/fsx/a: (0x00000009)\nb: (0x00000000)\n/fsx/c: (0x0000000d) released exists archived\n/fsx/d: (0x9)\n"
    assert parse_states(files, output) == [0, 0xD]


def test_a_state_that_cannot_be_read_is_not_archived(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert exports.hsm_states("/fsx", ["a", "b"]) == {"a": 0, "b": 0}


@pytest.mark.parametrize(
    ("flags", "listed_size", "safe"),
    [
        (0x9, 5, True),
        (0xD, 5, True),
        (0, 5, False),
        (0xB, 5, False),
        (0x49, 5, False),
        (0x9, 4, False),
    ],
)
def test_a_file_is_in_s3_only_if_lustre_and_the_bucket_both_say_so(flags, listed_size, safe):
    verdict = judge_file(LustreFile("f", stat.S_IFREG, 5, 0, 0, flags), listed_size, written=10, now=20)
    assert verdict is (InS3.YES if safe else InS3.NO)


def failing_batch(tmp_path, monkeypatch, flags):
    """One file that gives an I/O error, with these HSM flags."""

    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    (tmp_path / "file").write_text("x")
    monkeypatch.setattr(Content, "read", fail)
    monkeypatch.setattr(exports, "hsm_states", lambda _, paths: dict.fromkeys(paths, flags))
    worker = Worker(Task("save", str(tmp_path), "", "us-west-2", "bucket"), None)
    worker.store = store_over(lambda *_, **__: Reply(200, {}, b""))
    tally = Tally()
    tally.add(save_batch(worker, Batch(None, ["file"], {}, False)))
    return read_counts(tally)


def test_a_file_that_cannot_be_read_fails_the_save(tmp_path, monkeypatch):
    with pytest.raises(HyperPodError, match=r"could not read 1 file:\n  /fsx/file \(Input/output error\)"):
        require_safe(failing_batch(tmp_path, monkeypatch, flags=0))


def test_what_a_dropped_link_never_loaded_does_not_fail_the_save(tmp_path, monkeypatch):
    counts = require_safe(failing_batch(tmp_path, monkeypatch, 0xD))
    assert "never loaded their content from S3:\n  /fsx/file" in describe_save(counts, "bucket", "stamp")


@pytest.mark.parametrize(
    ("listing", "exported_until", "safe"),
    [
        (["loaded", "released", "latest", "renamed-over"], None, {"loaded", "released"}),
        (["released"], None, {"released"}),  # `loaded` was renamed, and kept its flags
        (["loaded", "released"], 1.0, {"released"}),  # the queue is stuck
        (None, None, {"released"}),  # the controller may not list that bucket
    ],
)
def test_what_counts_as_exported(tmp_path, monkeypatch, listing, exported_until, safe):
    def answer(*_, **__):
        if listing is None:
            raise AwsError("refused", "AccessDenied", 403)
        facts = f"<Size>1</Size><ETag>{hashlib.md5(b'x').hexdigest()}</ETag>"
        facts += "<LastModified>2020-01-01T00:00:00.000Z</LastModified>"
        rows = (f"<Contents><Key>{key}</Key>{facts}</Contents>" for key in sorted(listing))
        return Reply(200, {}, "".join(rows).encode())

    (tmp_path / "loaded").write_text("x")
    (tmp_path / "released").write_text("x")
    (tmp_path / "latest").symlink_to("y")
    (tmp_path / "renamed-over").write_text("y")
    monkeypatch.setattr(exports, "hsm_states", lambda *_: {"loaded": 0x9, "renamed-over": 0x9, "released": 0xD})
    worker = Worker(Task("save", str(tmp_path), "", "us-west-2", exported_until=exported_until), None)
    worker.store = store_over(answer)
    statuses = {path.name: path.lstat() for path in tmp_path.iterdir()}
    assert exports.in_s3(worker, Link("", "bucket", "", True), statuses) - {""} == safe


@pytest.mark.parametrize(
    ("written", "changed", "now", "suspect"),
    [
        (-100, -100, 10, False),  # exported after its last change
        (-100, 5, 10, True),  # renamed a moment ago
        (100, 200, 10**6, True),  # written after the object, however long the queue has been stuck
        (0, 200, 10**6, False),  # imported long ago
    ],
)
def test_which_files_are_compared_by_content(written, changed, now, suspect):
    """Times count from when the object was written."""
    file = LustreFile("f", stat.S_IFREG, 1, written, changed, 0x9)
    assert (judge_file(file, 1, 0, now) in (InS3.LIKELY, InS3.UNLIKELY)) == suspect


def test_the_parts_of_another_tools_upload_are_found_from_their_number():
    assert store.likely_parts(20 * 2**20, 3) == store.parts_of(20 * 2**20, 8 * 2**20)
    assert store.likely_parts(20 * 2**20, 2) == store.parts_of(20 * 2**20)
    assert store.likely_parts(20 * 2**20, 7) is None


def test_the_index_retires_what_was_deleted_and_forgets_that_when_it_returns():
    before = Index({}, {"back": "1", "from-another-cluster": "2"})
    after = updated_index(before, [("back", "3", True), ("deleted", "4", False)])
    assert after.retired == {"from-another-cluster": "2", "deleted": "4"}
