import io
import random
import subprocess
import tarfile

import pytest

from hyperpod.data import archive
from hyperpod.errors import HyperPodError

LARGE = random.Random(2).randbytes(9 * 2**20)


def member(name, body=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(body)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, io.BytesIO(body)


def make_tar(file, *members, mode="w", **options):
    with tarfile.open(file, mode, **options) as tar:
        for info, body in members:
            tar.addfile(info, body)
    return file


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz", "zst"])
def test_a_tar_is_unpacked_on_the_way(store, tmp_path, compression):
    file = make_tar(
        tmp_path / f"d.tar.{compression}".rstrip("."),
        member("./", type=tarfile.DIRTYPE, mode=0o700),
        member("./implied/deep/" + "日本語" * 20, b"long name", mode=0o444, uid=0, mtime=1234.5),
        member("empty", type=tarfile.DIRTYPE),
        member("twice", b"first"),
        member("twice", b"last"),
        member("hard", type=tarfile.LNKTYPE, linkname="./twice"),
        member("implied/soft", type=tarfile.SYMTYPE, linkname="../twice"),
        mode="w" if compression == "zst" else f"w:{compression}",
    )
    if compression == "zst":
        file.write_bytes(archive.zstd.compress(file.read_bytes()))
    store.push(file)
    long = "implied/deep/" + "日本語" * 20
    assert store.paths() == ["empty/", "hard", "implied/", "implied/deep/", long, "implied/soft", "twice"]
    assert [store.get(path)["Body"] for path in ("twice", "hard", "implied/soft")] == [b"last", b"last", b"../twice"]
    metadata = store.get(long)["Metadata"]
    assert [metadata[f"file-{name}"] for name in ("permissions", "owner", "mtime")] == [
        "0100644",
        "1000",
        "1234500000000ns",
    ]
    assert store.get("implied/deep/")["Metadata"]["file-owner"] == "1000"
    assert store.push(file).sent == []


@pytest.mark.parametrize(("mode", "memory"), [("w", 2**25), ("w:gz", 2**25), ("w:gz", 2**20)])
def test_large_members_arrive_whole(store, tmp_path, monkeypatch, mode, memory):
    monkeypatch.setattr(archive, "MEMORY", memory)
    bodies = {"z": LARGE, "between": b"small", "a": LARGE[::-1]}
    options = {"compresslevel": 0} if "gz" in mode else {}
    file = make_tar(tmp_path / "d.tar", *(member(*entry) for entry in bodies.items()), mode=mode, **options)
    store.push(file)
    assert {name: store.get(name)["Body"] for name in bodies} == bodies
    assert store.push(file).sent == []


def test_a_rebuilt_tar_sends_only_the_member_that_differs_though_no_header_does(store, tmp_path):
    store.push(make_tar(tmp_path / "d.tar", member("a", b"1"), member("b", b"2")))
    assert store.push(make_tar(tmp_path / "d.tar", member("a", b"1"), member("b", b"3"))).sent == ["b"]


@pytest.mark.parametrize(
    "bad",
    [
        [member("../up")],
        [member("a/../../up")],
        [member("/etc/absolute")],
        [member("link", type=tarfile.SYMTYPE, linkname="../..")],
        [member("link", type=tarfile.SYMTYPE, linkname="/etc")],
        [member("link", type=tarfile.SYMTYPE, linkname="."), member("link/through")],
        [member("hard", type=tarfile.LNKTYPE, linkname="/etc/passwd")],
        [member("x" * 256)],
    ],
    ids=lambda members: members[-1][0].name[:20],
)
def test_a_member_that_climbs_out_or_cannot_be_imported_stops_everything(store, tmp_path, bad):
    with pytest.raises(HyperPodError, match="nothing was sent"):
        store.push(make_tar(tmp_path / "d.tar", member("good", b"1"), *bad))
    assert store.paths("") == []


DAMAGE = {
    "cut in a member": ("w", lambda whole: whole[:700]),
    "cut between members": ("w", lambda whole: whole[:1024]),
    "cut in a header": ("w", lambda whole: whole[:1100]),
    "bad header": ("w", lambda whole: whole[:1024] + b"garbage" + whole[1031:]),
    "two tars in one": ("w", lambda whole: whole * 2),
    "cut stream": ("w:gz", lambda whole: whole[:-6]),
    "bad checksum": ("w:gz", lambda whole: whole[:-8] + bytes(4) + whole[-4:]),
    "a web page": ("w", lambda whole: b"<html>" * 200),
    "empty": ("w", lambda whole: b""),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_tar_is_refused_before_anything_is_sent(store, tmp_path, damage):
    mode, spoil = DAMAGE[damage]
    file = make_tar(tmp_path / "d.tar", member("a", b"1" * 400), member("b", b"2"), mode=mode)
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(HyperPodError, match="not a whole tar archive"):
        store.push(file)
    assert store.paths("") == []


def test_a_tar_from_the_tar_program_equals_its_folder_or_goes_as_it_is(store, tree, tmp_path):
    source = tree({"d/f": b"1", "d/skip.tmp": b"2", "link": "d/f", "empty/": None})
    subprocess.run(["tar", "-czf", tmp_path / "d.tgz", "-C", source, "."], check=True)
    store.push(tmp_path / "d.tgz", exclude=["*.tmp"])
    assert store.push(source).sent == ["d/skip.tmp"]
    store.push(tmp_path / "d.tgz", unpack=False)
    assert store.get("d.tgz")["Body"] == (tmp_path / "d.tgz").read_bytes()
