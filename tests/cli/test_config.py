import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hyperpod.cli.main import app
from hyperpod.config.load import cluster_schema, load_cluster
from hyperpod.errors import FindingsError, HyperPodError, UsageError

FILE = Path("cluster.yaml")
INIT = "init --name t --region us-west-2 --workers ml.g6e.12xlarge:2"


@pytest.fixture(autouse=True)
def folder_without_pulumi(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))


def hp(line, **options):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False, **options)


def test_init_writes_a_valid_file_its_schema_and_the_project():
    hp(f"{INIT} --workers g5.xlarge:0 --login ml.m5.large")
    groups = [(group.role, group.type, group.count) for group in load_cluster(FILE).groups[1:]]
    assert groups == [("login", "ml.m5.large", 1), ("worker", "ml.g6e.12xlarge", 2), ("worker", "ml.g5.xlarge", 0)]
    schema = FILE.read_text().partition("$schema=")[2].split()[0]
    assert json.loads(Path(schema).read_text()) == cluster_schema()
    assert Path("Pulumi.yaml").exists()
    assert "no errors" in hp("validate --offline").stdout


def test_init_replaces_a_file_only_when_forced():
    hp(INIT)
    edited = FILE.read_text() + "# mine\n"
    FILE.write_text(edited)
    with pytest.raises(HyperPodError, match="already exists"):
        hp(f"{INIT} --yes")
    assert "Keeping" in hp("init --yes").stderr
    assert hp(f"{INIT} --dry-run").stdout.startswith("# yaml-language-server")
    assert FILE.read_text() == edited
    hp(f"{INIT} --force")
    assert "# mine" not in FILE.read_text()


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("init", "--name is missing"),
        (f"{INIT} --name a_b", "no dot or underscore"),
        (f"{INIT} --workers ml.g5.xlarge:two", "TYPE:COUNT"),
        (f"{INIT} --fsx-gib 2000", "1200 or 2400"),
    ],
)
def test_init_writes_nothing_from_bad_flags(line, says):
    with pytest.raises(UsageError, match=says):
        hp(line)
    assert not list(Path().iterdir())


def test_validate_fails_with_every_finding():
    FILE.write_text("name: a_b\nregion: nowhere\n")
    with pytest.raises(FindingsError) as raised:
        hp("validate --offline")
    result = hp("validate --offline --json")
    assert result.exit_code == 1
    assert len(json.loads(result.stdout)) == len(raised.value.findings) == 3


def test_rendered_files_can_be_validated_and_imported():
    hp(INIT)
    for what in ("cluster-config", "provisioning-parameters", "env"):
        Path(what).write_text(hp(f"render {what} --offline").stdout)
    with pytest.raises(FindingsError, match="placeholder"):
        hp("validate --offline cluster-config provisioning-parameters")
    result = hp("import env provisioning-parameters cluster-config")
    Path("again.yaml").write_text(result.stdout)
    assert load_cluster(Path("again.yaml")) == load_cluster(FILE)
    assert "placeholder" in result.stderr
