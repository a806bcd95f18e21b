import configparser
import json
import os
import tomllib
from pathlib import Path

import pytest

from hyperpod.errors import HyperPodError
from hyperpod.lifecycle_scripts import systemd
from hyperpod.lifecycle_scripts.settings import Ldap
from hyperpod.lifecycle_scripts.steps import accounting, containers, directory, login, slurm, upkeep
from hyperpod.portable.slurm import parse_nodes

PLUGIN = "/usr/local/lib/slurm/spank_pyxis.so"


@pytest.mark.parametrize(
    ("conf", "named"),
    [
        ("ClusterName=a\nSlurmctldHost=ip-10-0-0-1(10.0.0.1)\n", True),
        ("SlurmctldHost=ip-10-0-0-1\n", True),
        ("SlurmctldHost=ip-10-0-0-12(10.0.0.12)\n", False),
        ("#SlurmctldHost=x(10.0.0.1)\nNodeName=n NodeAddr=10.0.0.1\n", False),
    ],
)
def test_slurm_conf_must_name_this_very_address(conf, named):
    assert slurm.names_controller(conf, "10.0.0.1") is named


@pytest.mark.parametrize("end", [" $SLURMD_OPTIONS", " ${SLURMD_OPTIONS}", " --conf-server 10.9.9.9", ""])
def test_slurmd_is_pointed_at_the_controller_and_keeps_other_variables(end):
    unit = "ExecStart=/opt/slurm/sbin/slurmd -D{}\nExecReload=/bin/kill -HUP $MAINPID\n"
    assert slurm.pointed_at(unit.format(end), "10.0.0.1") == unit.format(" --conf-server 10.0.0.1")


@pytest.mark.parametrize(
    ("listing", "drain"),
    [
        ("idle|1|1|(null)|none", True),
        ("down*|1|1|(null)|Not responding", True),
        ("drained|1|1|(null)|x", False),
        ("fail|1|1|(null)|Action:Replace", False),
    ],
)
def test_a_listed_login_node_is_drained_unless_hyperpod_was_asked_to_act(listing, drain):
    assert login.needs_draining(*parse_nodes(f"door|dev|up|infinite|{listing}")) is drain


def test_slurmctld_is_given_ten_minutes_and_then_explains_itself(monkeypatch, clock):
    def refuse(_):
        raise HyperPodError("DOWN")

    monkeypatch.setattr(slurm, "run", refuse)
    monkeypatch.setattr(slurm, "read_file", lambda _: "fatal: bad topology")
    with pytest.raises(HyperPodError, match="waited 600 s for slurmctld") as caught:
        slurm.wait_until_answering("slurmctld", ["scontrol", "ping"])
    assert "bad topology" in caught.value.output


def test_slurmdbd_keeps_the_images_settings_but_not_its_placeholders():
    template = "LogFile=/var/log/x\nStorageUser=$SLURM_DB_USER\nstoragepass=$SLURM_DB_PASSWORD\n"
    conf = accounting.dbd_conf(template, "db.example.com:3307", "pw")
    assert "$" not in conf
    wanted = {"logfile": "/var/log/x", "storagehost": "db.example.com", "storageport": "3307", "storagepass": "pw"}
    assert wanted.items() <= accounting.values(conf).items()


def test_accounting_is_turned_on_over_a_default_of_none():
    conf = accounting.accounting_conf("AccountingStorageType=accounting_storage/none\n", "", "10.0.0.1", "1")
    assert "AccountingStorageType=accounting_storage/slurmdbd\n" in conf


def test_a_slurmctld_that_hyperpod_runs_does_not_fail_the_node(node, clock, monkeypatch):
    def refuse(*_):
        raise HyperPodError("no answer")

    monkeypatch.setattr(slurm, "wait_until_answering", refuse)
    node.settings = node.settings._replace(managed=True)
    slurm.start_controller(node)
    assert node.report.warnings == ["no answer"]


def test_the_images_own_pyxis_is_kept_wherever_it_is(tmp_path, monkeypatch):
    (plugin := tmp_path / "spank_pyxis.so").touch()
    monkeypatch.setattr(containers, "PLUGSTACK", tmp_path / "plugstack.conf")
    containers.PLUGSTACK.write_text(f"required {plugin}\n")
    assert containers.find_plugin() == str(plugin)


def test_accounting_conf_repeats_nothing():
    once = accounting.accounting_conf("GresTypes=gpu,neuron\n", "", "10.0.0.1", "8")
    assert "GresTypes" not in once
    assert "FirstJobId=8\n" in once
    assert accounting.accounting_conf("GresTypes=gpu,neuron\n", once, "10.0.0.1", "9") == once


@pytest.mark.parametrize(
    "plugstack",
    [
        "",
        "include {0}/d/*",
        f"required {PLUGIN}",
        f"optional {PLUGIN}\ninclude {{0}}/d/pyxis.conf",
        f"#required {PLUGIN}",
    ],
)
def test_pyxis_is_loaded_exactly_once(tmp_path, plugstack):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/pyxis.conf").write_text(f"required {PLUGIN}\n")
    (tmp_path / "d/resume.conf").write_text("required resume.so\n")
    file = tmp_path / "plugstack.conf"
    file.write_text(plugstack.format(tmp_path))
    once = containers.with_pyxis(list(containers.expanded(file)), PLUGIN)
    others = [f"include {tmp_path}/d/resume.conf"] if "*" in plugstack else []
    assert [line for line in once.splitlines() if line[0] != "#"] == [*others, f"required {PLUGIN}"]
    file.write_text(once)
    assert containers.with_pyxis(list(containers.expanded(file)), PLUGIN) == once


def test_a_pyxis_that_does_not_load_is_taken_out_and_reported(tmp_path, monkeypatch, node, program):
    program("srun", "echo 'Incompatible plugin version' >&2; exit 1")
    monkeypatch.setattr(containers, "PLUGSTACK", tmp_path / "plugstack.conf")
    monkeypatch.setattr(containers, "find_plugin", lambda: PLUGIN)
    containers.load_once(node)
    assert containers.PLUGSTACK.read_text() == ""
    assert node.report.lacks == ["pyxis"]
    assert "Incompatible plugin version" in node.report.warnings[0]


@pytest.fixture
def image(tmp_path, monkeypatch, program):
    """A node's container programs, whose files are in `tmp_path`."""
    for name in ("ENROOT_CONF", "DOCKER_CONF", "CONTAINERD_CONF"):
        monkeypatch.setattr(containers, name, tmp_path / name)
    monkeypatch.setattr(systemd, "UNITS", tmp_path)
    monkeypatch.setattr(containers, "find_plugin", lambda: "")
    program("systemctl", "")
    program("enroot", "")
    program("install", "")
    program("docker", """[ $1 = ps ] && exec cat running; sed -n 's/.*"data-root": "\\(.*\\)"/\\1/p' DOCKER_CONF""")
    (tmp_path / "running").touch()
    containers.ENROOT_CONF.write_text("#ENROOT_TEMP_PATH /tmp\nENROOT_DATA_PATH    /old\nENROOT_MOUNT_HOME no\n")
    containers.DOCKER_CONF.write_text('{"runtimes": {"nvidia": {}}}')
    containers.CONTAINERD_CONF.write_text('#root = "/var/lib/containerd"\nversion = 2\n[plugins.x]\n  root = "own"\n')


@pytest.mark.parametrize("mounts", [["/opt/dlami/nvme", "/opt/sagemaker"], ["/opt/sagemaker"], []])
def test_containers_are_stored_on_the_best_disk(image, node, monkeypatch, mounts):
    monkeypatch.setattr(os.path, "ismount", lambda path: str(path) in mounts)
    containers.place_storage(node)
    disk = [*mounts, "/var/lib"][0]
    active = [line.split(None, 1) for line in containers.ENROOT_CONF.read_text().splitlines() if line[0] != "#"]
    assert [path.startswith(f"{disk}/enroot/") for name, path in active if name.endswith("PATH")] == [True] * 4
    assert (node.report.lacks, node.report.warnings) == (["pyxis"], [])
    if mounts:
        assert f" {disk}/tmp\n" in (systemd.UNITS / "hyperpod-kit-storage.service").read_text()
        docker = json.loads(containers.DOCKER_CONF.read_text())
        assert docker == {"runtimes": {"nvidia": {}}, "data-root": f"{disk}/docker"}
        containerd = tomllib.loads(containers.CONTAINERD_CONF.read_text())
        assert containerd == {"root": f"{disk}/containerd", "version": 2, "plugins": {"x": {"root": "own"}}}


def test_docker_is_not_moved_under_a_running_container(image, node, monkeypatch, tmp_path):
    monkeypatch.setattr(os.path, "ismount", lambda _: True)
    (tmp_path / "running").write_text("abc123\n")
    containers.place_storage(node)
    assert "data-root" not in containers.DOCKER_CONF.read_text()
    assert "would stop the containers" in node.report.warnings[0]


def test_the_kernel_lustre_and_the_driver_are_held():
    fragile = [
        "linux-image-aws",
        "lustre-client-modules-aws",
        "nvidia-fabricmanager-580",
        "libnvidia-compute-580:amd64",
    ]
    listing = "".join(f"ii  {name}\n" for name in [*fragile, "linux-libc-dev", "nvidia-container-toolkit"])
    assert upkeep.to_hold(listing + "hi  linux-aws\nrc  linux-image-old\n") == fragile


@pytest.mark.parametrize(("present", "failures", "installs"), [(True, 0, 0), (False, 2, 3), (False, 999, None)])
def test_sssd_is_installed_only_if_missing_and_apt_is_retried(
    tmp_path, monkeypatch, node, clock, program, present, failures, installs
):
    monkeypatch.setattr(directory, "PACKAGES", {"sssd-ldap": str(tmp_path if present else tmp_path / "absent")})
    (tmp_path / "installs").touch()
    program(
        "apt-get", f'case "$*" in *update) exit 100;; esac; echo >> installs; [ $(wc -l < installs) -gt {failures} ]'
    )
    if installs is None:
        with pytest.raises(HyperPodError, match="for apt to install SSSD"):
            directory.install_missing(node, seconds=0.1)
    else:
        directory.install_missing(node)
        assert len((tmp_path / "installs").read_text()) == installs


@pytest.mark.parametrize(
    ("allowed", "provider"), [({}, "permit"), ({"worker": ["a b", "c"]}, "simple"), ({"login": ["c"]}, "deny")]
)
def test_sssd_always_uses_tls_and_admits_by_role(allowed, provider):
    conf = configparser.ConfigParser(interpolation=None)
    conf.read_string(directory.sssd_conf(Ldap("ldap://d", "dc=x", "cn=r", "", "ad", allowed), "worker", "p", Path("c")))
    domain = conf["domain/directory"]
    assert (domain["ldap_id_use_start_tls"], domain["ldap_tls_reqcert"]) == ("True", "demand")
    assert domain["access_provider"] == provider
    assert domain.get("simple_allow_groups") == ("a b, c" if provider == "simple" else None)
