"""What the lifecycle scripts leave on real nodes, and how a change reaches them later."""

import json

import pytest

from hyperpod.errors import HyperPodError
from hyperpod.nodes.node_setup import apply_setup, outdated_nodes
from hyperpod.sandbox.nodes.machine import machines
from hyperpod.target import Target

CLUSTER = """\
name: changing-{setup}
region: us-west-2
setup: {setup}
groups:
  - {{name: head, role: controller, type: ml.c5.xlarge}}
  - {{name: gpus, role: worker, type: ml.g6e.12xlarge}}
"""
RERUN = "bash /opt/hyperpod-kit/on_create.sh"
INSTALL_A_KERNEL = """
mkdir -p empty/DEBIAN && cd empty
printf 'Package: linux-aws\\nVersion: 1\\nArchitecture: all\\nMaintainer: none\\nDescription: empty\\n' >DEBIAN/control
dpkg-deb --build . ../empty.deb && dpkg --install ../empty.deb
"""


def shell(machine, line, user="root", **options):
    return machine.run(["runuser", "--login", user, "--command", line], **options).stdout.strip()


def status(machine):
    return json.loads(machine.path("/opt/hyperpod-kit/status.json").read_text())


def test_a_user_has_a_home_a_slurm_account_and_a_way_to_every_node(cluster):
    (login,) = cluster.machines("login")
    for machine in cluster.machines():
        line = f"ssh -o BatchMode=yes {machine.hostname} 'id -u; id -g; pwd'"
        assert shell(login, line, "ana").split() == ["2001", "2001", "/fsx/ana"]
    assert shell(login, "sacctmgr -nP list user ana format=defaultaccount") == "users"
    for user in ("ubuntu", "ana"):
        shell(login, "for d in dataset results; do rmdir $(mktemp -d -p /fsx/$d) || exit; done", user)


def test_nodes_know_their_role_and_where_containers_go(cluster):
    (controller,), (login,), (worker, _) = map(cluster.machines, ("controller", "login", "workers"))
    assert [status(machine)["role"] for machine in (controller, login, worker)] == ["controller", "login", "worker"]
    assert "Do not compute here" in controller.path("/etc/motd").read_text()
    assert (status(worker)["lacks"], status(worker)["warnings"]) == ([], [])
    assert shell(worker, "docker info -f '{{.DockerRootDir}}'") == "/opt/dlami/nvme/docker"
    assert shell(login, "srun --help 2>&1").count("--container-image=") == 1
    assert "/var/log/slurm/slurmd.log" in shell(worker, "logrotate --debug /etc/logrotate.d/hyperpod-kit 2>&1")


@pytest.mark.full
@pytest.mark.parametrize("setup", ["managed", "scripts"])
def test_changes_reach_running_nodes_and_leave_a_running_job_alone(new_cluster, sandbox, inside, setup):
    cluster = new_cluster(CLUSTER.format(setup=setup))
    (head,), (worker,), target = cluster.machines("head"), cluster.machines("gpus"), Target(file=cluster.file)
    job = shell(head, "sbatch --parsable --wrap 'until [ -e go ]; do sleep 0.1; done; srun true'", "ubuntu")
    sandbox.wait_for(lambda: shell(head, f"squeue -h -j {job} -o %T") == "RUNNING")
    assert outdated_nodes(target) == []

    (cluster.folder / "mark.sh").write_bytes(b"#!/bin/bash\r\necho $HP_ROLE >> /root/marks\r\n[ -e /root/ok ]\r\n")
    more = "users: [{name: bo, uid: 2002}]\nhooks: [{path: mark.sh, roles: [worker]}]\naccounting: rds\n"
    cluster.file.write_text(cluster.file.read_text() + more)
    with pytest.raises(HyperPodError, match="run `hp up` first"):
        apply_setup(Target(file=cluster.file), print)
    cluster.up()
    target = Target(file=cluster.file)
    assert [shell(machine, "id -u", "bo") for machine in (head, worker)] == ["2002", "2002"]
    assert outdated_nodes(target) == ["head/1", "gpus/1"]
    with pytest.raises(HyperPodError, match=r"\[hook:mark.sh\] FAILED .* status 1"):
        apply_setup(target, print)
    assert outdated_nodes(target) == ["gpus/1"]
    shell(worker, "touch /root/ok")
    apply_setup(target, print)
    assert outdated_nodes(target) == []

    shell(head, "chown root /fsx/dataset && chmod 755 /fsx/dataset")  # as a link that is finished late might
    shell(head, "systemctl is-active hyperpod-kit-folders.timer && systemctl start hyperpod-kit-folders")
    shell(worker, "touch /fsx/dataset/file", "bo")
    shell(worker, RERUN)
    assert worker.path("/root/marks").read_text() == "worker\nworker\n"
    shell(head, "touch go", "ubuntu")
    sandbox.wait_for(lambda: shell(head, f"squeue -h -t all -j {job} -o %T") == "COMPLETED")
    later = shell(head, "srun printenv SLURM_JOB_ID", "bo")
    sandbox.wait_for(lambda: shell(head, f"sacct -nPX -j {later} -o account,state") == "users|COMPLETED")


@pytest.fixture
def sixteen(cluster, sandbox):
    """A cluster of 16 workers that borrows the shared one's scripts, network and file system."""
    sagemaker = sandbox.client("sagemaker")
    shared = sagemaker.describe_cluster(ClusterName=cluster.name)
    groups = [
        {key: group[key] for key in ("InstanceGroupName", "InstanceType", "LifeCycleConfig", "ExecutionRole")}
        | {"InstanceCount": 16 if group["InstanceGroupName"] == "workers" else 1}
        for group in shared["InstanceGroups"]
    ]
    sandbox.faults(scope="sixteen", boot_nodes=16)
    sagemaker.create_cluster(ClusterName="sixteen", InstanceGroups=groups, VpcConfig=shared["VpcConfig"])

    def settled():
        description = sagemaker.describe_cluster(ClusterName="sixteen")
        assert "FailureMessage" not in description
        return description["ClusterStatus"] == "InService"

    sandbox.wait_for(settled, seconds=300)
    yield lambda group: machines(sandbox.folder, "sixteen", group)
    sagemaker.delete_cluster(ClusterName="sixteen")


@pytest.mark.full
def test_sixteen_workers_set_up_at_once_and_survive_replacement_reboot_and_a_second_run(sixteen, sandbox):
    (head,), (login,), workers = map(sixteen, ("controller", "login", "workers"))
    assert len(set(shell(head, "srun -N16 hostname", "ubuntu").split())) == 16

    replaced, rebooted, again = workers[:3]
    names = f"{replaced.hostname},{rebooted.hostname}"
    marker = "/run/from-before"
    shell(head, f"srun -w {names} touch {marker}")
    sagemaker = sandbox.client("sagemaker")
    sagemaker.batch_replace_cluster_nodes(ClusterName="sixteen", NodeIds=[replaced.instance_id])
    sandbox.wait_for(lambda: sagemaker.describe_cluster(ClusterName="sixteen")["ClusterStatus"] == "InService")
    sagemaker.batch_reboot_cluster_nodes(ClusterName="sixteen", NodeIds=[rebooted.instance_id])

    assert int(shell(again, "useradd passer-by && id -u passer-by")) >= 59000
    shell(again, INSTALL_A_KERNEL)
    assert "held linux-aws" in shell(again, RERUN)
    assert shell(again, "dpkg --get-selections linux-aws").split() == ["linux-aws", "hold"]
    state = "find /etc /opt/slurm/etc/ -type f -exec cksum {} + | sort; systemctl show -p MainPID slurmd slurmdbd"
    for machine in (head, again):
        before = shell(machine, state)
        shell(machine, RERUN)
        assert shell(machine, state) == before

    probe = f"test ! -e {marker} && touch /opt/dlami/nvme/enroot/data/file /opt/dlami/nvme/tmp/file && pwd"
    job = f"timeout 5 srun -w {names} sh -c '{probe}'"
    sandbox.wait_for(lambda: shell(head, job, "ubuntu", check=False).split() == ["/fsx/ubuntu"] * 2)
    assert replaced.instance_id not in [machine.instance_id for machine in sixteen("workers")]
    check_that_a_listed_login_node_is_drained(sandbox, head, login)


def check_that_a_listed_login_node_is_drained(sandbox, head, login):
    def state():
        return shell(head, f"sinfo -hN -n {login.hostname} -o '%T %E'")

    listing = f"NodeName={login.hostname} NodeAddr={login.address}\nPartitionName=all Nodes=ALL"
    shell(head, f"echo '{listing}' >>/opt/slurm/etc/slurm.conf && systemctl restart slurmctld")
    shell(login, "systemctl restart slurmd")
    sandbox.wait_for(lambda: state().startswith("drained login node"))
    shell(head, f"scontrol update nodename={login.hostname} state=resume")
    shell(login, "systemctl is-active hyperpod-kit-login.timer && systemctl start hyperpod-kit-login")
    assert state().startswith("drained")
