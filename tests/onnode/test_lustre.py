import os
import time

import pytest

from hyperpod.onnode import lustre
from hyperpod.onnode.lustre import Expected


@pytest.mark.parametrize(("flags", "age", "arrived"), [(0x9, -60, False), (0xD, -60, True), (0x9, 60, True)])
def test_a_loaded_file_older_than_its_upload_has_not_arrived(tmp_path, monkeypatch, flags, age, arrived):
    monkeypatch.setattr(lustre, "hsm_flags", lambda paths: [flags] * len(paths))
    (tmp_path / "f").write_bytes(b"old")
    sent = Expected(str(tmp_path / "f"), None, 3, None, int(time.time()) - age)
    assert lustre.differing([sent], os.getuid(), 0) == ([] if arrived else [0])


def test_a_deleted_file_must_be_gone_and_a_sent_folder_must_be_the_users(tmp_path):
    (tmp_path / "still there").touch()
    entries = [
        Expected(f"{tmp_path}/still there", None, None),
        Expected(f"{tmp_path}/gone", None, None),
        Expected(f"{tmp_path}/", None, 0, None, since=1),
    ]
    assert lustre.differing(entries, os.getuid(), 0) == [0]
    assert lustre.differing(entries, os.getuid() + 1, 0) == [0, 2]
