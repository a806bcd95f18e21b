"""The fleet alone, with no local AWS: its clusters are set up as HyperPod does for groups without scripts."""

import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from hyperpod.sandbox.nodes.fleet import Fleet, plain_host
from hyperpod.sandbox.nodes.machine import machines
from hyperpod.sandbox.nodes.rack import Rack
from hyperpod.sandbox.nodes.spec import ClusterSpec, Credentials, Node

DNS = "fs-0123.fsx.us-west-2.amazonaws.com"
CAP_SYS_ADMIN = 1 << 21


def cluster_spec(fleet, name, workers):
    storage = [{"FsxLustreConfig": {"DnsName": DNS, "MountName": "right"}}]
    groups = [
        {"InstanceGroupName": group, "InstanceType": kind, "SlurmConfig": slurm, "InstanceStorageConfigs": storage}
        for group, kind, slurm in (
            ("head", "ml.c5.xlarge", {"NodeType": "Controller"}),
            ("gpu", "ml.g6e.12xlarge", {"NodeType": "Compute", "PartitionNames": ["gpu"]}),
        )
    ]
    nodes = [
        Node(f"i-{name}{index}", group, fleet.new_address("10.1.0.0/17"), Credentials("key", "secret", "token"))
        for index, group in enumerate(["head", *["gpu"] * workers])
    ]
    return ClusterSpec(f"arn:aws:sagemaker:us-west-2:123456789012:cluster/{name}", name, groups, nodes)


def converge(fleet, spec):
    assert [outcome.log for outcome in fleet.converge(spec) if not outcome.succeeded] == []
    return [fleet.machine(node.instance_id) for node in spec.nodes]


def shell(machine, line, **options):
    return machine.run(["bash", "-lc", line], **options)


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("a sandbox, with: odd characters")


@pytest.fixture(scope="module")
def fleet(folder):
    fleet = Fleet(folder, 9)
    fleet.serve_file_system("fs-0123", DNS, "right")
    yield fleet
    fleet.close()


@pytest.fixture(scope="module")
def pair(fleet):
    return converge(fleet, cluster_spec(fleet, "pair", workers=1))


def test_a_node_looks_like_the_ami_and_has_no_power_over_the_host(pair):
    head, worker = pair
    assert shell(head, "python3 -V").stdout.startswith("Python 3.10.")
    assert shell(head, "command -v srun; srun -V").stdout.startswith("/opt/slurm/bin/srun\nslurm-wlm 24.11")
    assert shell(head, "srun --gres=gpu:4 nvidia-smi -L", user="ubuntu").stdout.count("NVIDIA L40S") == 4
    assert shell(head, "nvidia-smi", check=False).returncode
    assert [shell(m, "mountpoint -q /opt/dlami/nvme", check=False).returncode == 0 for m in pair] == [False, True]
    for process in ("self", "1"):
        assert not int(shell(worker, f"awk '/CapBnd/ {{print $2}}' /proc/{process}/status").stdout, 16) & CAP_SYS_ADMIN


def test_lustre_mounts_only_under_its_own_names(pair, folder):
    def mount(source):
        return shell(pair[1], f"mkdir -p /mnt/x && mount -t lustre {source} /mnt/x", check=False)

    assert "Can't parse NID" in mount("fs-9999.fsx.us-west-2.amazonaws.com@tcp:/right").stderr
    assert "Is the filesystem name correct?" in mount(f"{DNS}@tcp:/wrong").stderr
    assert mount(f"{DNS}@tcp:/right").returncode == 0
    shell(pair[1], "echo shared >/mnt/x/note")
    assert shell(pair[0], "cat /fsx/note").stdout == (folder / "fsx/fs-0123/note").read_text() == "shared\n"


def test_a_container_sees_only_what_is_mounted_and_pyxis_is_strict(pair):
    def srun(options, command):
        return shell(pair[0], f"cd /fsx/ubuntu && srun {options} sh -c '{command}'", user="ubuntu", check=False)

    assert srun("--container-image=ubuntu:22.04 --container-save=a.sqsh", "! ls /fsx").returncode == 0
    assert srun("--container-image=./a.sqsh --container-remap-root", "id -u").stdout == "0\n"
    assert "401 Unauthorized" in srun("--container-image=a.sqsh", "true").stderr
    assert "401 Unauthorized" in srun("--container-image=nvcr.io/nvidia/pytorch:1", "true").stderr
    assert "Read-only" in srun("--container-image=./a.sqsh --container-mounts=/fsx:/x:ro", "touch /x/ubuntu/b").stderr
    assert "failed to mount" in srun("--container-image=./a.sqsh --container-mounts=/nowhere", "true").stderr


def test_a_node_reaches_a_port_of_the_host_only_while_allowed_and_a_plain_host_by_name(pair, folder):
    def answers(host, port):
        return shell(pair[1], f"exec 3<>/dev/tcp/{host}/{port}", check=False).returncode == 0

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        with pair[1].reaching(port):
            assert answers("127.0.0.1", port)
            server.accept()[0].close()
        assert not answers("127.0.0.1", port)
    with plain_host(folder, "ldap.example.com") as host, host.connect(22) as tunnel:
        assert answers("ldap.example.com", 22)
        assert tunnel.recv(7) == b"SSH-2.0"
    assert not answers("ldap.example.com", 22)


def test_a_cluster_beside_another_grows_from_zero_and_survives_reboot_and_replacement(fleet, pair, folder):
    def job_ran_on():
        return shell(head, "timeout 60 srun hostname").stdout.strip()

    def host_key(machine):
        return machine.path("/etc/ssh/ssh_host_ed25519_key.pub").read_text()

    spec = cluster_spec(fleet, "changing", workers=1)
    (head,) = converge(fleet, replace(spec, nodes=spec.nodes[:1]))
    wait_for(lambda: "UP" in shell(head, "scontrol ping", check=False).stdout)
    _, worker = converge(fleet, spec)
    assert job_ran_on() == worker.hostname
    assert shell(head, "munge -n").stdout
    assert shell(pair[0], "unmunge", input=shell(head, "munge -n").stdout, check=False).returncode

    shell(worker, "touch /root/kept /opt/dlami/nvme/lost")
    first_key = host_key(worker)
    fleet.reboot(worker.instance_id)
    shell(worker, "test -e /root/kept && test ! -e /opt/dlami/nvme/lost && mountpoint /fsx")
    assert (job_ran_on(), host_key(worker)) == (worker.hostname, first_key)

    worker.kill()
    assert not worker.running
    shell(head, f"scontrol update node={worker.hostname} state=fail reason=Action:Replace")
    assert wait_for(lambda: fleet.requested_actions(spec.arn)) == {worker.instance_id: "Replace"}
    _, fresh = converge(fleet, replace(spec, nodes=[spec.nodes[0], replace(spec.nodes[1], instance_id="i-fresh")]))
    shell(fresh, "test ! -e /root/kept")
    assert job_ran_on() == fresh.hostname
    assert host_key(fresh) != first_key

    fleet.remove(spec.arn)
    assert [machine.instance_id for machine in machines(folder)] == [machine.instance_id for machine in pair]


def test_killing_the_owner_leaves_no_process_mount_device_or_cgroup(tmp_path):
    def the_hosts():
        return Path("/proc/self/mountinfo").read_text(), socket.if_nameindex()

    owner = """if True:
        import pathlib, sys
        from hyperpod.sandbox.nodes.fleet import Fleet, plain_host
        fleet = Fleet(folder := pathlib.Path(sys.argv[1]), 9)
        fleet.start()
        with plain_host(folder, "host"):
            input("booted\\n")
    """
    before, rack = the_hosts(), Rack(tmp_path)
    with subprocess.Popen([sys.executable, "-c", owner, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as it:
        assert it.stdout.readline() == b"booted\n"
        inside = psutil.Process(rack.pid).children(recursive=True)
        assert {"systemd", "sshd"} <= {process.name() for process in inside if process.is_running()}
        assert the_hosts() == before
        it.kill()
    wait_for(lambda: rack.pid is None)
    assert not [process for process in inside if process.is_running()]
    assert not [*Path("/sys/fs/cgroup").glob(rack.cgroup), *Path("/sys/fs/cgroup").glob(f"*/{rack.cgroup}")]
    assert the_hosts() == before


def test_scripts_run_as_on_aws_and_the_controllers_failure_stops_the_rest(sandbox):
    def outcomes(name, script, when="OnCreate"):
        s3.put_object(Bucket="fleet-scripts", Key=f"{name}/run.sh", Body=script)
        spec = cluster_spec(fleet, name, workers=1)
        config = {"SourceS3Uri": f"s3://fleet-scripts/{name}", when: "run.sh"}
        groups = [group | {"LifeCycleConfig": config, "ExecutionRole": "role"} for group in spec.groups]
        return [(o.node.group, o.succeeded, o.log) for o in fleet.converge(replace(spec, groups=groups))]

    s3 = sandbox.client("s3", "us-east-1")
    s3.create_bucket(Bucket="fleet-scripts")
    fleet = Fleet(sandbox.folder / "own-fleet", int(sandbox.url.rpartition(":")[2]))
    try:
        script = 'sleep 600 & echo "$(id -un) ${HOME-unset} $PWD $SAGEMAKER_RESOURCE_CONFIG_PATH"'
        log = (
            "root unset /tmp/fleet-scripts/good /opt/ml/config/resource_config.json\n[SageMaker] The lifecycle scripts"
        )
        assert outcomes("good", script) == [(group, True, f"{log} succeeded.\n") for group in ("head", "gpu")]
        failed = "why\n[SageMaker] The lifecycle scripts failed.\n"
        assert outcomes("bad", "echo why >&2; exit 3") == [("head", False, failed)]
        fleet.serve_file_system("fs-0123", DNS, "right")
        extended = outcomes("extended", "mountpoint /fsx && systemctl is-enabled mariadb", when="OnInitComplete")
        assert [(group, succeeded, "/fsx is a mountpoint" in log) for group, succeeded, log in extended] == [
            ("head", True, True),
            ("gpu", False, True),
        ]
    finally:
        fleet.close()
