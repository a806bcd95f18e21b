"""The package as strangers get it: from a wheel or a git URL, in a fresh environment outside the clone."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

CLONE = Path(__file__).parents[2]
full = pytest.mark.full


class Install:
    """An isolated one has only `hp` on PATH, as under pipx. Otherwise the whole environment is, as when activated."""

    def __init__(self, source, isolated, folder, outer):
        self.folder, self._outer = folder, outer
        self._source = self._build_wheel().as_uri() if source == "wheel" else f"git+{CLONE.as_uri()}"
        self._uv("venv", "--python", sys.executable, "env")
        self.add("hyperpod-kit")
        self._bin = folder / "env" / "bin"
        if isolated:
            (folder / "bin").mkdir()
            (folder / "bin" / "hp").symlink_to(self._bin / "hp")
            self._bin = folder / "bin"

    def _uv(self, *arguments):
        subprocess.run(
            [sys.executable, "-m", "uv", "--quiet", *arguments], cwd=self.folder, env=self._outer, check=True
        )

    def _build_wheel(self):
        # From a copy, because setuptools would also pack whatever an earlier build left in the clone.
        ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
        self._uv("build", "--wheel", "--out-dir", ".", shutil.copytree(CLONE, self.folder / "source", ignore=ignored))
        shutil.rmtree(self.folder / "source")
        return next(self.folder.glob("*.whl"))

    def add(self, requirement):
        self._uv("pip", "install", "--python", "env", f"{requirement} @ {self._source}")

    def run(self, *argv, base, check=True, **extra):
        others = [entry for entry in base["PATH"].split(os.pathsep) if entry != os.path.dirname(sys.executable)]
        env = {name: value for name, value in base.items() if name not in ("PULUMI_PYTHON_CMD", "PYTHONPATH")}
        env |= {"PATH": os.pathsep.join([str(self._bin), *others]), **extra}
        (work := self.folder / "work").mkdir(exist_ok=True)
        result = subprocess.run(argv, cwd=work, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def init(self, name, base):
        flags = ("--name", name, "--region", "us-west-2", "--workers", "ml.g6e.12xlarge:1", "--yes")
        self.run("hp", "init", *flags, base=base)


@pytest.mark.parametrize(
    ("source", "isolated", "operation"),
    [
        ("git", True, "preview"),
        pytest.param("git", False, "up", marks=full),
        pytest.param("wheel", True, "up", marks=full),
    ],
)
def test_the_base_install_needs_nothing_of_the_sandbox(
    sandbox, tmp_path, real_environment, source, isolated, operation
):
    install = Install(source, isolated, tmp_path, real_environment)

    def run(*argv, **options):
        return install.run(*argv, base=sandbox.env, **options)

    assert run("hp", "--version").stdout == f"hp {version('hyperpod-kit')}\n"
    assert run("hp", _HP_COMPLETE="complete_bash", COMP_WORDS="hp sandbox st", COMP_CWORD="2").stdout == "start\nstop\n"
    assert [*tmp_path.glob("env/lib/*/site-packages/moto")] == []
    install.init(f"from-{source}-{operation}", sandbox.env)
    for command in (["rehearse"], ["sandbox", "start"]):
        refused = run("hp", *command, check=False)
        assert (refused.returncode, "'hyperpod-kit[sandbox]'" in refused.stderr) == (1, True), refused.stderr
    if operation == "preview":
        assert "to create" in run("pulumi", "preview").stdout
    else:
        run("pulumi", "up", "--yes", "--skip-preview")
        assert run("hp", "ssh", "--", "srun", "hostname").stdout.startswith("ip-")
        run("pulumi", "destroy", "--yes", "--skip-preview")


@pytest.mark.parametrize(("source", "isolated"), [("wheel", True), pytest.param("git", False, marks=full)])
def test_an_install_with_the_extra_rehearses(tmp_path, real_environment, source, isolated):
    install = Install(source, isolated, tmp_path, real_environment)
    install.add("hyperpod-kit[sandbox]")
    install.init("installed", os.environ)
    install.run("hp", "rehearse", base=os.environ)
