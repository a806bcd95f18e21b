"""`hp init` for someone who has Pulumi but none of the sandbox's settings for it."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from hyperpod.sandbox.tools import TOOLS

INIT = ("hp", "init", "--name", "plain", "--region", "us-west-2", "--workers", "ml.g5.8xlarge:1", "--yes")


@pytest.fixture
def newcomer(sandbox, tmp_path):
    """Runs a command with the real `pulumi` first on PATH and an empty home. AWS is still the sandbox's."""
    home, folder = tmp_path / "home", tmp_path / "a project"
    folder.mkdir()
    (home / ".pulumi").mkdir(parents=True)
    (home / ".pulumi/plugins").symlink_to(f"{sandbox.env['PULUMI_HOME']}/plugins")
    unset = [f"-u{name}" for name in sandbox.env if name.startswith("PULUMI_") and "ACQUISITION" not in name]
    settings = [f"PULUMI_HOME={home}/.pulumi", f"HOME={home}", "PULUMI_SKIP_UPDATE_CHECK=true"]

    def run(*argv, **options):
        path = f"PATH={TOOLS.bin}:{sandbox.env['PATH']}"
        return sandbox.run("env", *unset, *settings, path, *argv, cwd=folder, **options)

    run.home = home
    return run


def test_init_sets_up_backend_stack_and_passphrase(newcomer):
    assert 'PULUMI_CONFIG_PASSPHRASE=""' in newcomer(*INIT).stderr
    assert newcomer("pulumi", "stack", "--show-name").stdout.strip() == "plain-us-west-2"
    assert (newcomer.home / ".pulumi/stacks/hyperpod/plain-us-west-2.json").exists()
    assert "ClusterRequest" in newcomer("PULUMI_CONFIG_PASSPHRASE=", "pulumi", "preview").stdout


def test_init_keeps_an_existing_login(newcomer, tmp_path):
    (tmp_path / "team").mkdir()
    newcomer("pulumi", "login", f"file://{tmp_path}/team")
    newcomer(*INIT)
    assert json.loads(newcomer("pulumi", "whoami", "--json").stdout)["url"] == f"file://{tmp_path}/team"
    assert (tmp_path / "team/.pulumi/stacks/hyperpod/plain-us-west-2.json").exists()


def test_someone_elses_program_is_never_overwritten(sandbox, tmp_path):
    (tmp_path / "__main__.py").write_text("print('mine')\n")
    result = sandbox.run(*INIT, cwd=tmp_path, check=False)
    assert (result.returncode, "another program" in result.stderr) == (1, True)
    assert (tmp_path / "__main__.py").read_text() == "print('mine')\n"


def test_the_component_works_in_a_program_of_ones_own(sandbox, tmp_path):
    shutil.copytree(Path(__file__).parents[3] / "examples/own-program", tmp_path / "own")
    plan = sandbox.run("pulumi", "preview", cwd=tmp_path / "own").stdout
    for name in ("HyperPodCluster speech", "TeardownGuard speech", "SecurityGroup annotation-tool"):
        assert name in plan


def test_a_project_from_another_machine_is_pointed_at_this_installation(sandbox, tmp_path):
    sandbox.run(*INIT, cwd=tmp_path)
    ours = (tmp_path / "Pulumi.yaml").read_text()
    (tmp_path / "Pulumi.yaml").write_text(ours.replace(sys.prefix, "/home/gone/venv"))
    sandbox.run("hp", "down", "--yes", cwd=tmp_path)
    assert (sys.prefix in ours, (tmp_path / "Pulumi.yaml").read_text()) == (True, ours)


def test_a_state_that_a_kill_left_unreadable_is_mended_and_a_damaged_one_is_never_replaced(newcomer, tmp_path):
    newcomer(*INIT)
    state = newcomer.home / ".pulumi/stacks/hyperpod/plain-us-west-2.json"
    state.with_suffix(".json.attrs").write_text("")
    assert newcomer("pulumi", "stack", "--show-name", check=False).returncode
    newcomer("hp", "down", "--yes")

    state.write_text("{")
    (tmp_path / "a project/cluster.yaml").write_text("name: other\nregion: us-west-2\n")
    refused = newcomer("hp", "down", "--yes", check=False)
    assert (refused.returncode, "checkpoint" in refused.stderr) == (1, True)
    assert list(state.parent.glob("*.json")) == [state]
