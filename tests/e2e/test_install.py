"""The package as strangers get it: from a wheel or a git URL, in a fresh environment, or over the release."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from hyperpod.sandbox.nodes.machine import machines

CLONE = Path(__file__).parents[2]
RELEASE = "001b0c7c3df0739f26f31c17e24c44ea38b629e8"
full = pytest.mark.full


class Install:
    """An isolated one has only `hp` on PATH, as under pipx. Otherwise the whole environment is, as when activated."""

    def __init__(self, source, isolated, folder, outer):
        self.folder, self._outer = folder, outer
        self._uv("venv", "--python", sys.executable, "env")
        self.install(source)
        self._bin = folder / "env" / "bin"
        if isolated:
            (folder / "bin").mkdir()
            (folder / "bin" / "hp").symlink_to(self._bin / "hp")
            self._bin = folder / "bin"

    def install(self, source):
        """From `wheel`, which is built from the working tree, or from `git` or `git@COMMIT`."""
        self._source = self._build_wheel().as_uri() if source == "wheel" else f"git+{CLONE.as_uri()}{source[3:]}"
        self.add("hyperpod-kit")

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

    def run(self, *argv, base, check=True, input="", **extra):
        others = [entry for entry in base["PATH"].split(os.pathsep) if entry != os.path.dirname(sys.executable)]
        env = {name: value for name, value in base.items() if name not in ("PULUMI_PYTHON_CMD", "PYTHONPATH")}
        env |= {"PATH": os.pathsep.join([str(self._bin), *others]), **extra}
        (work := self.folder / "work").mkdir(exist_ok=True)
        result = subprocess.run(argv, cwd=work, env=env, input=input, capture_output=True, text=True)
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


@full
@pytest.mark.parametrize(("source", "isolated"), [("wheel", True), ("git", False)])
def test_an_install_with_the_extra_rehearses(tmp_path, real_environment, source, isolated):
    install = Install(source, isolated, tmp_path, real_environment)
    install.add("hyperpod-kit[sandbox]")
    install.init("installed", os.environ)
    install.run("hp", "rehearse", base=os.environ)


@full
@pytest.mark.timeout(1200)
def test_what_the_release_made_is_used_updated_and_destroyed(sandbox, tmp_path, real_environment):
    install, work = Install(f"git@{RELEASE}", True, tmp_path, real_environment), tmp_path / "work"
    env = sandbox.env | {"HP_HOME": str(tmp_path / "home"), "HP_SSH_CONFIG": str(tmp_path / "ssh_config")}

    def hp(*arguments, **options):
        return install.run("hp", *arguments, base=env, **options)

    def ssh(command, host="upgraded"):
        return install.run("ssh", "-F", env["HP_SSH_CONFIG"], "-o", "ControlPath=none", host, command, base=env).stdout

    def sent():
        return [call for call in sandbox.calls() if call["operation"] == "PutObject" and call["caller"] == "upgraded"]

    install.init("upgraded", env)
    hp("up", "--yes")
    hp("ssh-config")
    ssh("mkdir /fsx/ubuntu/exp && echo old > /fsx/ubuntu/exp/old")
    hp("down", "--yes")  # the release's save
    hp("up", "--yes")
    hp("ssh-config")
    (work / "corpus").mkdir()
    (work / "corpus/a").write_text("a")
    hp("data", "push", "corpus", "/fsx/dataset/corpus", AWS_ACCESS_KEY_ID="upgraded")
    hp("secret", "set", "TOKEN", input="hush")
    gate = "until [ -e /fsx/ubuntu/go ]; do sleep 0.2; done"
    running = hp("job", "submit", "--gpus", "4", "--time", "1h", "--resume", "1", "--", gate).stdout.strip()
    queued = hp("job", "submit", "--gpus", "4", "--secret", "TOKEN", "--", 'echo "${#TOKEN} letters"').stdout.strip()
    (work / "sweep.yaml").write_text("name: rates\ncommand: echo {lr} >> /fsx/ubuntu/ran\ngpus: 1\ngrid: {lr: [1]}\n")
    hp("sweep", "sweep.yaml")
    assert ssh(f"/opt/slurm/bin/squeue -h -o %T -j {queued}") == "PENDING\n"
    assert (before_upgrade := sent())
    assert not [*tmp_path.glob("env/lib/*/site-packages/hyperpod/onnode")]

    install.install("wheel")
    assert [*tmp_path.glob("env/lib/*/site-packages/hyperpod/onnode")]

    # Used
    assert ssh("hostname", "upgraded_worker-group-1_1").startswith("ip-")
    assert {running, queued} <= {job["id"] for job in json.loads(hp("job", "list", "--json").stdout)}
    hp("data", "push", "corpus", "/fsx/dataset/corpus", AWS_ACCESS_KEY_ID="upgraded")
    assert sent() == before_upgrade
    assert "TOKEN" in hp("secret", "list").stdout

    # Updated, under the running job
    file = work / "cluster.yaml"
    file.write_text(file.read_text() + "\nusers:\n  - {name: ana, uid: 2001}\n")
    before = {machine.hostname for machine in machines(sandbox.folder, "upgraded")}
    hp("up", "--yes", "--restore")
    hp("nodes", "apply")
    install.run("pulumi", "preview", "--expect-no-changes", base=env)
    assert {machine.hostname for machine in machines(sandbox.folder, "upgraded")} == before
    assert ssh("id -u ana; cat /fsx/ubuntu/exp/old", "upgraded_worker-group-1_1") == "2001\nold\n"
    assert ssh(f"/opt/slurm/bin/squeue -h -o %T -j {running}; touch /fsx/ubuntu/go") == "RUNNING\n"
    hp("job", "wait", running, queued)
    assert hp("job", "logs", queued).stdout == "4 letters\n"
    hp("job", "wait", "rates")
    (work / "sweep.yaml").write_text((work / "sweep.yaml").read_text().replace("[1]", "[1, 2]"))
    hp("sweep", "sweep.yaml", "--wait")
    assert ssh("cat /fsx/ubuntu/ran; echo new > /fsx/ubuntu/exp/new") == "1\n2\n"
    hp("doctor")

    # Destroyed
    assert "Saved and verified" in "".join([(down := hp("down", "--yes")).stdout, down.stderr])
    assert [*tmp_path.glob("home/ssh/*.conf")] == []
    assert json.loads(hp("leftovers", "--json").stdout) == []
    hp("data", "pull", "/fsx/ubuntu/exp", "exp")
    assert {path.name: path.read_text() for path in (work / "exp").iterdir()} == {"old": "old\n", "new": "new\n"}
