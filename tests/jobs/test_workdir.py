import io
import subprocess
import tarfile

import pytest

from hyperpod.errors import HyperPodError
from hyperpod.jobs import workdir


def make(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def packed(folder, secret=None):
    with tarfile.open(fileobj=io.BytesIO(workdir.pack(folder, print, secret))) as archive:
        return {member.name for member in archive if not member.isdir()}


def test_it_packs_what_git_would_see(tmp_path):
    rules = {".gitignore": "\ufeff*.pt\r\ndata/\r\n/top\r\n", "app/.gitignore": "!keep.pt\n/local\nlogs/*\n!logs/a"}
    names = "top app/top app/a.pt app/keep.pt app/data/keep.pt app/x/data app/local app/x/local app/logs/a app/logs/b"
    make(tmp_path, rules | dict.fromkeys(names.split(), ""))
    (tmp_path / "app/link").symlink_to("x")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for folder in (tmp_path, tmp_path / "app"):
        seen = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], cwd=folder, text=True)
        assert packed(folder) == set(seen.split())


def test_a_virtual_environment_and_a_file_with_the_webhook_stay_behind(tmp_path):
    make(tmp_path, {"a.py": "", "env/pyvenv.cfg": "", "env/lib/b.py": "", "job.yaml": "notify: https://h.example/x"})
    assert packed(tmp_path, "https://h.example/x") == {"a.py"}


def test_a_forgotten_dataset_is_refused_by_name(tmp_path):
    with (tmp_path / "corpus.bin").open("wb") as file:
        file.truncate(workdir.MOST_BYTES + 1)
    with pytest.raises(HyperPodError, match=r"(?s)corpus.bin.*hp data push"):
        packed(tmp_path)
