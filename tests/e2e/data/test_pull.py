import json
import os
import random
import signal
import subprocess
import sys
import threading

import pytest

from hyperpod.errors import HyperPodError

LARGE = random.Random(3).randbytes(17 * 2**20)
HP = os.path.join(os.path.dirname(sys.executable), "hp")


def snapshot(root):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return None if path.is_dir() else (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)

    return {str(path.relative_to(root)): describe(path) for path in root.rglob("*")}


def test_what_was_pushed_comes_back_the_same_and_only_once(store, tree, tmp_path):
    source = tree(
        {"a b/%#?+日本語": b"1", "large": LARGE, "link": "large", "empty/": None, "nothing": b"", "x" * 255: b"2"}
    )
    (source / "nothing").chmod(0o700)
    store.push(source)
    store.pull(tmp_path / "out")
    assert snapshot(tmp_path / "out") == snapshot(source)
    assert store.pull(tmp_path / "out").fetched == []


def test_a_change_on_either_side_is_fetched_and_nothing_local_is_deleted(store, tree, tmp_path):
    store.push(tree({"there": b"1", "here": b"2", "same": b"3", "skip.log": b"4"}))
    out = tree({"mine": b"5"}, "out")
    assert len(store.pull(out, dry_run=True).fetched) == 4
    assert os.listdir(out) == ["mine"]
    store.pull(out, exclude=["*.log"])
    store.put("there", b"6")
    (out / "here").write_bytes(b"7")
    assert sorted(store.pull(out, exclude=["*.log"]).fetched) == ["here", "there"]
    assert {f.name: f.read_bytes() for f in out.iterdir()} == {"mine": b"5", "there": b"6", "here": b"2", "same": b"3"}


@pytest.mark.parametrize(("target", "file"), [("", "f"), ("/new/", "new/f"), ("/renamed", "renamed")])
def test_one_file_goes_where_cp_would_put_it(store, tmp_path, target, file):
    store.put("f", b"1")
    store.put("f2", b"2")
    store.pull(f"{tmp_path}{target}", "/f")
    assert (tmp_path / file).read_bytes() == b"1"


def test_keys_and_symlinks_cannot_lead_outside_the_target(store, tree, tmp_path, relay):
    outside = tree({"victim": b"safe"}, "outside")
    out = tree({"local-link": "../outside", "file": "../outside/victim"}, "out")
    for key in ("good", "file", "local-link/victim", "UP/outside/victim", "ROOT/victim", "S3LINK/victim"):
        store.put(key, b"overwritten")
    store.put("s3-link", b"../outside", permissions="0120777")
    # MinIO stores no such keys, and S3 does.
    swaps = {b"UP/": b"../", b"ROOT/": b"////", b"S3LINK/": b"s3-link/"}

    def garble(method, path, body):
        for old, new in swaps.items():
            body = body.replace(old, new)
        return body

    relay.garble = garble
    with pytest.raises(HyperPodError, match="could not be pulled") as refusal:
        store.pull(out)
    assert "../outside/victim: its name would lead outside" in str(refusal.value)
    assert "local-link/victim: a local file or symlink" in str(refusal.value)
    assert {file.name: file.read_bytes() for file in outside.iterdir()} == {"victim": b"safe"}
    assert (out / "good").read_bytes() == (out / "file").read_bytes() == b"overwritten"


@pytest.mark.parametrize("body", [b"small", LARGE], ids=len)
def test_bytes_that_do_not_match_the_checksum_never_get_the_name(store, tree, tmp_path, relay, body):
    store.push(tree({"f": body}))
    relay.garble = lambda method, path, reply: reply[::-1] if path.endswith("/f") else reply
    out = tree({"f": b"older"}, "out")
    with pytest.raises(HyperPodError, match="checksum"):
        store.pull(out)
    assert {file.name: file.read_bytes() for file in out.iterdir()} == {"f": b"older"}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_pull_leaves_no_half_file_under_its_name(store, tmp_path, relay, how):
    store.put("large", LARGE)
    under_way, released = threading.Event(), threading.Event()

    def hold(method, path, headers):
        if not headers.get("Range", "bytes=0").startswith("bytes=0"):
            under_way.set()
            released.wait(60)

    relay.interfere = hold
    with subprocess.Popen([HP, "data", "pull", store.url, tmp_path / "out"]) as process:
        assert under_way.wait(60)
        process.send_signal(how)
    released.set()
    assert [name[:11] for name in os.listdir(tmp_path / "out")] == [".hp-partial"] * (how == signal.SIGKILL)
    store.pull(tmp_path / "out")
    assert {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()} == {"large": LARGE}


def test_a_path_that_holds_nothing_is_an_error(store, tmp_path):
    store.put("run-10/f")
    with pytest.raises(HyperPodError, match="there is nothing at"):
        store.pull(tmp_path / "out", "/run-1")
    assert not (tmp_path / "out").exists()


def test_ls_needs_no_cluster_file(store, tmp_path):
    store.put("d/deep", b"1")
    store.put("f", b"123")

    def ls(*options):
        listed = json.loads(subprocess.check_output([HP, "data", "ls", store.url, "--json", *options], cwd=tmp_path))
        return [(entry["path"], entry["bytes"]) for entry in listed]

    assert ls() == [("d/", None), ("f", 3)]
    assert ls("-r") == [("d/deep", 1), ("f", 3)]
