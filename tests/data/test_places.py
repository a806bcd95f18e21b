import os
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperpod.aws.fsx import LiveLink, read_association
from hyperpod.data.counts import count_states
from hyperpod.data.places import cluster_path, layers_in
from hyperpod.data.tree import exclusion, is_excluded
from hyperpod.errors import UsageError
from hyperpod.portable.hsm import LustreFile
from hyperpod.portable.posix import Owner, posix_headers, read_posix
from hyperpod.portable.s3 import Object, S3Url, is_path

LINKS = [LiveLink("/fsx/data", "s3://one/", False), LiveLink("/fsx/team/out", "s3://two/p/", True)]


@pytest.mark.parametrize(
    ("path", "layers"),
    [
        ("/fsx/data/", [("s3://one/", "")]),
        ("//fsx/x/../team/out/./a b", [("s3://two/p/a b", "")]),
        ("/fsx", [("s3://one/", "data/"), ("s3://two/p/", "team/out/")]),
        ("/fsx/dataset", []),
        ("/fsx/data/..//ubuntu", []),
    ],
)
def test_a_path_leads_to_the_links_that_hold_it(path, layers):
    assert [(str(layer.url), layer.folder) for layer in layers_in(LINKS, cluster_path(path))] == layers


@pytest.mark.parametrize("text", ["s3://", "s3:///key", "s3://a b/key", "s3://bucket\r\nHost: other/key"])
def test_a_url_without_a_proper_bucket_is_refused(text):
    with pytest.raises(UsageError):
        S3Url.parse(text)


@given(st.text("a./", max_size=8))
def test_a_key_that_passes_for_a_path_stays_inside_its_folder(key):
    assert not is_path(key) or os.path.normpath(f"/top/{key}") == f"/top/{key.removesuffix('/')}" != "/top/"


@pytest.mark.parametrize(
    ("pattern", "path", "excluded"),
    [("*.tmp", "a/b.tmp", True), (".git", "a/.git/x", True), ("./a", "b/a", False), ("#x#", "#x#", True)],
)
def test_patterns_are_as_in_gitignore(pattern, path, excluded):
    assert is_excluded(exclusion([pattern]), path) == excluded


@given(st.integers(0, 0o177777), st.integers(0, 2**32), st.integers(0, 2**63 - 1))
def test_metadata_reads_back(mode, uid, mtime):
    assert read_posix(dict(posix_headers(mode, Owner(uid, 5), mtime))) == (mode, (uid, 5), mtime)


def test_a_time_without_its_suffix_is_milliseconds_and_nonsense_is_ignored():
    assert read_posix({"x-amz-meta-file-mtime": "5", "x-amz-meta-file-permissions": "rwx"}) == (None, None, 5 * 10**6)


def test_a_misconfigured_link_counts_as_carrying_nothing_and_says_why():
    events = {"Events": ["NEW", "CHANGED", "DELETED"]}
    association = {
        "FileSystemPath": "/data/",
        "DataRepositoryPath": "s3://b/p",
        "S3": {"AutoImportPolicy": events, "AutoExportPolicy": events},
        "Lifecycle": "AVAILABLE",
    }
    assert read_association(association) == ("/fsx/data", "s3://b/p/", True, True, "", True)
    broken = association | {"Lifecycle": "MISCONFIGURED", "FailureDetails": {"Message": "no notification"}}
    assert read_association(broken)[2:5] == (False, False, "MISCONFIGURED: no notification")


def test_each_file_is_counted_by_its_state():
    objects = {"not imported": 1, "cold": 2, "warm": 4, "dirty": 8, "outdated": 100, "lost": 128}
    flags = {"cold": (2, 0xD), "warm": (4, 0x9), "dirty": (8, 0xB), "new": (16, 0), "renamed": (32, 0x9)}
    flags |= {"outdated": (64, 0xD), "lost": (128, 0x49)}
    files = [LustreFile(path, stat.S_IFREG, size, 0, 0, state) for path, (size, state) in flags.items()]
    listed = {path: Object(path, size, "", 50) for path, size in objects.items()}
    assert count_states(listed, files) == ((6, 243), (2, 6), (1, 4), (4, 184))


@pytest.mark.parametrize(("flags", "written", "pending"), [(0x9, 60, 1), (0x9, 50, 0), (0xD, 60, 0)])
def test_a_checkpoint_renamed_over_an_older_one_of_its_size_waits_for_export(flags, written, pending):
    assert (
        count_states(
            {"f": Object("f", 4, "", 50)}, [LustreFile("f", stat.S_IFREG, 4, written, written, flags)]
        ).unexported.files
        == pending
    )
