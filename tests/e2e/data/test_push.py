import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest

from hyperpod.data import folder
from hyperpod.errors import HyperPodError, UsageError
from hyperpod.s3 import client, listing, objects

LARGE = random.Random(1).randbytes(9 * 2**20)  # two parts
ODD_NAMES = ["a b", "100%20", "#?+&=;", "日本語", "cafe\u0301", "caf\u00e9", "<'\">", "-rf", "trailing ", "line\nbreak"]
SLOW_DOWN = 503, {}, b"<Error><Code>SlowDown</Code></Error>"


@pytest.fixture
def trusting(monkeypatch):
    """As if the files and objects were not brand new, so that the ledger vouches for them."""
    monkeypatch.setattr(folder, "reliable_ctime", lambda status, now: status.st_ctime_ns)
    monkeypatch.setattr("hyperpod.data.matches._RECHECKED", 0)
    monkeypatch.setattr(objects, "_seconds", lambda date: int(time.time()))


def test_every_object_has_a_checksum_and_the_metadata_that_makes_it_the_users(store, tree):
    source = tree({"d/small": b"abc", "large": LARGE, "link": "d/small", "empty/": None, "nothing": b""})
    (source / "d/small").chmod(0o4750)
    (source / "empty").chmod(0o555)
    os.utime(source / "d/small", ns=(1, 1_500_000_000_123_456_789))
    store.push(source)
    modes = {"": "0040755", "d/small": "0100750", "large": "0100644", "link": "0120777", "empty/": "0040755"}
    for path, mode in modes.items():
        got = store.get(path)
        assert got["ChecksumCRC64NVME"], path
        assert [got["Metadata"][f"file-{name}"] for name in ("permissions", "owner", "group")] == [mode, "1000", "1000"]
    assert store.get("d/small")["Metadata"]["file-mtime"] == "1500000000123456789ns"
    assert [store.get(path)["Body"] for path in ("large", "link", "nothing")] == [LARGE, b"d/small", b""]


def test_odd_names_arrive_intact_and_are_recognised_again(store, tree):
    source = tree({f"{name}/{name}": name.encode() for name in ODD_NAMES})
    store.push(source, "/a+b c%")
    for name in ODD_NAMES:
        assert store.get(f"a+b c%/{name}/{name}")["Body"] == name.encode()
    again = store.push(source, "/a+b c%", delete=True)
    assert (again.sent, again.deleted) == ([], [])


def swap_for_older_of_same_size(source, store):
    before = (source / "f").stat()
    (source / "f").write_bytes(b"two")
    os.utime(source / "f", ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "same size and time": swap_for_older_of_same_size,
    "chmod": lambda source, store: (source / "f").chmod(0o755),
    "other bytes in S3": lambda source, store: store.put(
        "f", b"two", permissions="0100644", owner="1000", group="1000"
    ),
    "chmod in S3": lambda source, store: store.put("f", b"one", permissions="0100600", owner="1000", group="1000"),
    "metadata lost in S3": lambda source, store: store.put("f", b"one"),
    "deleted in S3": lambda source, store: store.s3.delete_object(Bucket=store.bucket, Key="data/f"),
}


@pytest.mark.parametrize("second_machine", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_file_is_sent_and_no_other(store, tree, tmp_path, monkeypatch, change, second_machine):
    monkeypatch.setattr(folder, "reliable_ctime", lambda status, now: status.st_ctime_ns)
    source = tree({"f": b"one", "same": b"one"})
    store.push(source)
    CHANGES[change](source, store)
    if second_machine:
        shutil.rmtree(tmp_path / "home")
        source = shutil.copytree(source, tmp_path / "elsewhere", copy_function=shutil.copy)
    assert store.push(source).sent == ["f"]
    assert store.get("f")["Body"] == (source / "f").read_bytes()
    assert int(store.get("f")["Metadata"]["file-permissions"], 8) == (source / "f").stat().st_mode


def test_nothing_changed_costs_no_request_for_each_file_yet_a_change_is_still_seen(store, tree, relay, trusting):
    source = tree({"f": b"one"} | {f"d/{number}": b"x" for number in range(30)})
    store.push(source)
    relay.seen.clear()
    assert store.push(source).unchanged == 31
    assert len(relay.seen) == 2
    swap_for_older_of_same_size(source, store)
    assert store.push(source).sent == ["f"]


def test_a_damaged_ledger_changes_nothing(store, tree, tmp_path, trusting):
    source = tree({"f": b"one"})
    store.push(source)
    (ledger,) = (tmp_path / "home/ledgers").iterdir()
    ledger.write_bytes(ledger.read_bytes()[:-3])
    assert store.push(source).sent == []


@pytest.mark.parametrize("in_parts", [False, True])
def test_chmod_of_a_large_file_sends_no_bytes(store, tree, monkeypatch, in_parts):
    if in_parts:
        monkeypatch.setattr(objects, "LARGEST_SINGLE_COPY", 2**20)
    source = tree({"large": LARGE})
    store.push(source)
    (source / "large").chmod(0o600)
    pushed = store.push(source)
    assert (pushed.sent, pushed.size) == (["large"], 0)
    got = store.get("large")
    assert (got["Body"], got["Metadata"]["file-permissions"]) == (LARGE, "0100600")


def test_listing_in_ranges_finds_every_key_once(store, tree, monkeypatch):
    names = [f"{number:04}" for number in range(0, 1200, 9)]
    source = tree(dict.fromkeys(names, b""))
    store.push(source)
    whole_page = listing.list_page
    monkeypatch.setattr(listing, "list_page", lambda *args, **fields: whole_page(*args, **fields, max_keys="7"))
    monkeypatch.setattr(listing, "PAGE", 30)
    for name in names[::2]:
        (source / name).unlink()
    pushed = store.push(source, delete=True, dry_run=True)
    assert (pushed.sent, sorted(pushed.deleted)) == ([], names[::2])
    assert sorted(store.pull(source.parent / "out", dry_run=True).fetched) == names


def test_only_delete_deletes_and_it_spares_what_is_excluded_or_beside(store, tree):
    store.push(tree({"keep": b"1", "old/f": b"2", "old/f.log": b"3", "gone/deep/f": b"4"}), "/x")
    store.put("x2/other", b"5")
    before, smaller = store.paths(), tree({"keep": b"1", "new.log": b"6"}, "smaller")
    store.push(smaller, "/x", exclude=["*.log"])
    planned = store.push(smaller, "/x", exclude=["*.log"], delete=True, dry_run=True)
    assert store.paths() == before
    assert store.push(smaller, "/x", exclude=["*.log"], delete=True).deleted == planned.deleted
    assert store.paths() == ["x/", "x/keep", "x/old/", "x/old/f.log", "x2/other"]
    with pytest.raises(UsageError, match="is empty"):
        store.push(tree({}, "unmounted"), "/x", delete=True)


def test_folders_above_the_destination_are_made_but_never_taken_over(store, tree):
    store.put("shared/", permissions="0041777", owner="0", group="0")
    store.push(tree({"f": b"1"}), "/shared")
    store.push(tree({"f": b"1"}), "/shared/a/b", user="2001:30")
    assert store.get("shared/")["Metadata"]["file-permissions"] == "0041777"
    for path in ("shared/a/", "shared/a/b/", "shared/a/b/f"):
        assert [store.get(path)["Metadata"][f"file-{name}"] for name in ("owner", "group")] == ["2001", "30"]


@pytest.mark.parametrize(("below", "key"), [("", "a.json"), ("/x", "x/a.json"), ("/b.json", "b.json")])
def test_one_file_goes_into_a_folder_unless_the_destination_is_named_like_it(store, tree, below, key):
    file = tree({"a.json": b"{}"}) / "a.json"
    store.push(file, below)
    assert store.get(key)["Body"] == b"{}"
    assert store.push(file, below).sent == []


def test_a_file_and_a_folder_of_one_name_are_refused_unless_deleting(store, tree):
    store.push(tree({"a": b"file", "b/c": b"in a folder"}))
    swapped = tree({"a/c": b"in a folder", "b": b"file"}, "swapped")
    with pytest.raises(HyperPodError, match=r"(?s)nothing was sent.*  a\n  b/\n  b/c"):
        store.push(swapped)
    with pytest.raises(HyperPodError, match="data/a is a file"):
        store.push(swapped, "/a/deeper")
    with pytest.raises(HyperPodError, match=r"(?s)nothing was sent.*  b/c"):
        store.push(swapped, delete=True, exclude=["b/c"])
    store.push(swapped, delete=True)
    assert store.paths() == ["a/", "a/c", "b"]


def test_names_that_fsx_cannot_import_stop_everything_and_can_be_excluded(store, tree):
    source = tree({"good": b"1", os.fsdecode(b"bad\xff"): b"2", "long/" + "/".join(["x" * 250] * 5): b"3"})
    with pytest.raises(HyperPodError, match=r"(?s)bad\\udcff: the name is not UTF-8.*longer than 1024"):
        store.push(source)
    assert store.paths("") == []
    assert store.push(source, exclude=["bad*", "long/"]).sent == ["good"]


def test_symlinks_that_would_dangle_are_named_or_followed_and_pipes_are_left_out(store, tree):
    tree({"blob": b"weights"}, "blobs")
    source = tree({"model": "../blobs/blob"})
    os.mkfifo(source / "pipe")
    store.push(source)
    assert "model points outside" in store.said[0]
    assert "pipe is left out" in store.said[0]
    store.push(source, follow_symlinks=True)
    assert (store.paths(), store.get("model")["Body"]) == (["model"], b"weights")
    (source / "loop").symlink_to(".")
    with pytest.raises(HyperPodError, match="leads back"):
        store.push(source, follow_symlinks=True)


def test_a_file_that_changes_meanwhile_is_reported_and_nothing_is_deleted(store, tree, relay):
    source = tree({"steady": b"1", "growing": b"2"})
    store.put("surplus")
    relay.interfere = lambda method, path, headers: (source / "growing").write_bytes(b"22") and None
    with pytest.raises(HyperPodError, match="growing: it changed while"):
        store.push(source, delete=True)
    assert store.paths() == ["steady", "surplus"]


def test_a_prefix_is_copied_inside_s3_with_ownership(store, relay):
    store.put("from/a b+c/f", b"1")
    store.put("from/link", b"target", permissions="0120777")
    store.put("from/large", LARGE)
    store.push(f"{store.url}/from", "/to")
    assert store.paths("data/to/") == ["a b+c/", "a b+c/f", "large", "link"]
    assert store.get("to/large")["Body"] == LARGE
    assert store.get("to/a b+c/")["Metadata"]["file-owner"] == "1000"
    assert store.get("to/link")["Metadata"]["file-permissions"] == "0120777"
    assert all("list-type" in path or "uploads" in path for method, path in relay.seen if method == "GET")
    store.put("from/a b+c/f", b"2")
    assert store.push(f"{store.url}/from", "/to").sent == ["a b+c/f"]
    with pytest.raises(UsageError, match="one inside the other"):
        store.push(f"{store.url}/from", delete=True)


def test_no_file_is_lost_when_most_requests_are_refused(store, tree, relay):
    turns = itertools.cycle([SLOW_DOWN, None, (500, {}, b""), SLOW_DOWN, None])
    relay.interfere = lambda method, path, headers: next(turns) if method == "PUT" else None
    store.push(tree({f"{number:03}": b"x" for number in range(100)} | {"large": LARGE}))
    assert len(store.paths()) == 101


def test_an_outage_that_does_not_end_is_reported(store, tree, relay, monkeypatch):
    monkeypatch.setattr(client, "PATIENCE", 0.1)
    relay.interfere = lambda method, path, headers: SLOW_DOWN if method == "PUT" else None
    with pytest.raises(HyperPodError, match=r"(?s)PutObject .*throttling.*again later"):
        store.push(tree({"f": b"1"}))


def test_a_bucket_in_another_region_is_found(store, tree, relay):
    def redirect(method, path, headers):
        if "/eu-west-1/" not in headers["Authorization"]:
            return 301, {"x-amz-bucket-region": "eu-west-1"}, b""
        return None

    relay.interfere = redirect
    store.push(tree({"f": b"1"}))
    assert store.paths() == ["f"]


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("AWS_SECRET_ACCESS_KEY", "wrong", "check your credentials"), ("AWS_ENDPOINT_URL", "", "can be reached")],
)
def test_trouble_with_s3_is_explained(store, tree, monkeypatch, closed_port, variable, value, message):
    monkeypatch.setenv(variable, value or f"http://127.0.0.1:{closed_port}")
    with pytest.raises(HyperPodError, match=message):
        store.push(tree({"f": b"1"}))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_push_resumes_and_leaves_no_multipart_upload(store, tree, relay, how):
    source = tree({"a": b"done before", "large": LARGE})
    under_way, released = threading.Event(), threading.Event()

    def hold(method, path, headers):
        if "partNumber=2" in path and not released.is_set():
            under_way.set()
            released.wait(60)
            return SLOW_DOWN
        return None

    def uploads():
        return [upload for _, path in relay.seen if "partNumber" in path and (upload := still_open(path))]

    def still_open(path):
        number = path.partition("uploadId=")[2].partition("&")[0]
        try:
            return store.s3.list_parts(Bucket=store.bucket, Key="data/large", UploadId=number)["UploadId"]
        except store.s3.exceptions.ClientError:
            return None

    relay.interfere = hold
    hp = os.path.join(os.path.dirname(sys.executable), "hp")
    with subprocess.Popen([hp, "data", "push", source, store.url], stderr=subprocess.PIPE, text=True) as process:
        assert under_way.wait(60)
        while "a" not in store.paths():
            time.sleep(0.01)
        process.send_signal(how)
        assert "Traceback" not in process.communicate()[1]
    released.set()
    assert process.returncode
    assert bool(uploads()) == (how == signal.SIGKILL)
    assert store.push(source).sent == ["large"]
    assert not uploads()
    assert store.get("large")["Body"] == LARGE


def test_one_named_object_is_sent_whatever_is_excluded(store):
    store.put("from/a.json", b"{}")
    store.push(f"{store.url}/from/a.json", "/to/a.json", exclude=["*.json"])
    assert store.get("to/a.json")["Body"] == b"{}"
