"""The node runtime under each Python that HyperPod's images have, behind a login that prints before every command."""

import shlex
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperpod.access import runtime
from hyperpod.access.runtime import Refused, Runtime
from hyperpod.errors import HyperPodError
from hyperpod.onnode import boot, copy, espnet, lustre, relay
from hyperpod.onnode.channel import MARK, AfterMark, marked, without_noise
from hyperpod.onnode.jobs.requests import read_text
from hyperpod.onnode.probe import probe
from hyperpod.portable.slurm import SlurmError, run_slurm
from hyperpod.programs import NoAnswer
from hyperpod.sandbox.tools import Toolset


class NoisyShell:
    def popen(self, argv, **options):
        noise = """printf '{"result": 1}\\nwelcome'; echo motd >&2"""
        command = marked(f"printf '{{late\\nunfinished'; exec {shlex.join(argv)}")
        return subprocess.Popen(["bash", "-c", f"{noise}; {command}"], **options)

    def check(self, result, name):
        raise HyperPodError(without_noise(result.stderr).decode())


@pytest.fixture(params=["3.8", "3.10", "3.12"])
def python(request):
    return str(Toolset("python", (f"python {request.param}.*",), ("python3",)).install(print) / "python3")


@pytest.fixture
def node(python, tmp_path, monkeypatch):
    """Its /var/tmp is the test's own folder."""
    start = runtime._BOOT.replace(b"/var/tmp", bytes(tmp_path))
    monkeypatch.setattr(
        runtime,
        "PYTHON",
        [python, *(word.replace(str(len(runtime._BOOT)), str(len(start))) for word in runtime.PYTHON[1:])],
    )
    monkeypatch.setattr(runtime, "_BOOT", start)
    return Runtime(NoisyShell())


def test_every_module_imports_with_nothing_but_the_archive(python, tmp_path):
    (tmp_path / "hp.pyz").write_bytes(runtime.archive())
    names = [name[:-3].replace("/", ".") for name in runtime._sources() if name != "__main__.py"]
    assert "hyperpod.onnode.save.saving" in names
    program = f"import sys; sys.path.insert(0, 'hp.pyz'); import {', '.join(names)}"
    subprocess.run([python, "-ISc", program], cwd=tmp_path, check=True)


def test_calls_streams_and_errors_arrive_whole(node, tmp_path):
    (source := tmp_path / "é 'x'").mkdir()
    node.call(espnet.write, str(source), {"conf/a": "ü\n" * 100_000})
    with pytest.raises(Refused, match="absent: No such file"):
        node.call(read_text, str(tmp_path / "absent"))
    with pytest.raises(SlurmError, match="no answer"):
        node.call(run_slurm, ["sleep", "9"], timeout=0.01)
    with pytest.raises(HyperPodError, match=r"^Traceback(?s:.*)TypeError"):
        node.call(read_text)
    with pytest.raises(NoAnswer):
        node._replace(timeout=0.5).call(run_slurm, ["sleep", "9"])

    tickets = list(node.stream(copy.send, [str(source)], []))
    node._replace(feed=tickets).call(copy.receive, [str(source)], str(tmp_path / "to"))
    assert (tmp_path / "to/conf/a").read_text() == "ü\n" * 100_000
    assert node.call(lustre.differing, [[str(tmp_path / "gone"), None, 1, None, 0]], 0, 0) == [0]
    events = list(node.stream(relay.relay, [["i-1", "", "", True]], "cat; exit 3", "hello\n", 60))
    assert events == [["i-1", "out", "hello\n"], ["i-1", "exit", 3]]
    assert node.call(probe, ["munge"])["free_gib"] > 0
    assert len([*tmp_path.glob("hyperpod-kit-*/*.pyz")]) == 1


@pytest.mark.parametrize("python", ["3.8"], indirect=True)
def test_a_feed_that_fails_is_the_error_and_replaces_nothing(node, tmp_path):
    def feed():
        member = tarfile.TarInfo("0")
        member.size = 9
        yield copy.ticket(member.tobuf() + b"new", None, None)
        raise HyperPodError("it changed")

    (folder := tmp_path / "folder").mkdir()
    (folder / "file").write_text("old")
    with pytest.raises(HyperPodError, match="it changed"):
        node._replace(feed=feed()).call(copy.receive, ["file"], str(folder))
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"file": "old"}


@pytest.mark.parametrize("python", ["3.8"], indirect=True)
def test_a_folder_that_others_can_write_in_is_neither_trusted_nor_needed(node, tmp_path):
    (tmp_path / "text").write_text("ours")
    node.call(read_text, str(tmp_path / "text"))
    (kept,) = tmp_path.glob("hyperpod-kit-*/*.pyz")
    kept.write_text("someone else's")
    kept.parent.chmod(0o777)
    assert node.call(read_text, str(tmp_path / "text")) == "ours"


def test_the_archive_finds_room_when_memory_is_full(monkeypatch):
    real, tried = tempfile.TemporaryFile, []

    def full_at_first(dir):
        tried.append(dir)
        return Path("/dev/full").open("wb") if len(tried) == 1 else real(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", full_at_first)
    assert Path(f"/proc/self/fd/{boot.nameless_file(b'zip')}").read_bytes() == b"zip"
    assert tried == ["/dev/shm", "/tmp"]


def test_a_result_is_found_among_what_a_login_prints_afterwards():
    assert runtime.result_in(b'\x1e{"installed": false}\nnews\x1e{"result": 1}\nbye\n') == 1


@given(st.binary(max_size=30).filter(lambda noise: MARK not in noise), st.integers(1, 15))
def test_the_mark_is_found_wherever_the_output_is_cut(noise, size):
    output, after_mark = noise + MARK + b"a" + MARK, AfterMark()
    assert b"".join(after_mark(output[at : at + size]) for at in range(0, len(output), size)) == b"a" + MARK
