import subprocess

import pytest

from hyperpod.images.shell import RUN_THEN_PUBLISH
from hyperpod.jobs.containers import ONLY_INSIDE


def test_a_command_meant_for_a_container_does_not_run_on_the_host(tmp_path):
    done = subprocess.run([*ONLY_INSIDE, "touch", tmp_path / "ran"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "hp: pyxis did not start the container\n")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("written", "status", "expected"),
    [("hsqs new", 0, (0, ["a.sqsh"], "hsqs new")), ("hsqs new", 3, (3, ["a.sqsh"], "hsqs new"))]
    + [(cut_short, 0, (1, ["a.json", "a.sqsh"], "old")) for cut_short in ("", "....")],
)
def test_only_a_whole_export_replaces_an_image_whatever_the_shells_last_status(tmp_path, written, status, expected):
    (tmp_path / "a.sqsh").write_text("old")
    (tmp_path / "a.json").touch()
    srun = ["sh", "-c", f"printf '{written}' >partial; exit {status}"]
    done = subprocess.run(["sh", "-c", RUN_THEN_PUBLISH, "sh", "partial", "a.sqsh", *srun], cwd=tmp_path)
    files = sorted(path.name for path in tmp_path.iterdir())
    assert (done.returncode, files, (tmp_path / "a.sqsh").read_text()) == expected
