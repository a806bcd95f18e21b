from pathlib import Path

import pytest

from hyperpod.files import replacing, write_file


def test_a_replaced_file_keeps_its_mode_and_symlink(tmp_path):
    (tmp_path / "real").touch(0o640)
    (tmp_path / "link").symlink_to("real")
    write_file((tmp_path / "link").resolve(), b"new")
    assert ((tmp_path / "real").read_bytes(), (tmp_path / "real").stat().st_mode & 0o777) == (b"new", 0o640)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "real"]


def test_a_draft_that_fails_leaves_the_old_file_and_names_it_in_the_error(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(FileExistsError) as caught, replacing(tmp_path / "file", overwrite=False) as draft:
        Path(draft).write_text("new")
    assert caught.value.filename == str(tmp_path / "file")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}
