"""Whatever stops an `up` or a `down`, the next `hp up` leaves one working cluster and the next `hp down` none."""

import hashlib
import os
import signal
import subprocess

import pytest

WHOLE = {
    **dict.fromkeys(("cluster", "file system", "NAT gateway", "address", "S3 endpoint", "internet gateway"), 1),
    **dict.fromkeys(("security group", "VPC", "scripts bucket"), 1),
    **dict.fromkeys(("link", "route table association", "route table", "subnet", "role"), 2),
}
STAGES = {
    "up": (
        "CreateVpc:reply",
        "CreateRole:reply",
        "AssociateRouteTable:reply",
        "CreateNatGateway:reply",
        "fsx:CREATING",
        "link:CREATING",
        "CreateCluster:reply",
        "cluster:Creating",
    ),
    "down": (
        "UpdateCluster:reply",
        "DeleteCluster:reply",
        "cluster:Deleting",
        "link:DELETING",
        "fsx:DELETING",
        "DeleteVpc:reply",
    ),
}
FAULTS = {
    "a create that fails": {"fail_create": "capacity"},
    "a lost reply": {"lose_reply": {"CreateCluster": 1}},
    "throttling": {"throttle": {"*": 0.1}},
}
# The whole matrix takes a quarter of an hour, so `make test` runs these and `make test-rest` the others.
ALWAYS = {
    ("up", "CreateCluster:reply", "SIGKILL", "down"),
    ("a create that fails", "down"),
}


def cases(rows):
    return [pytest.param(*row, id="-".join(row), marks=() if row in ALWAYS else pytest.mark.full) for row in rows]


@pytest.fixture
def subject(request, small):
    return small("i" + hashlib.sha256(request.node.name.encode()).hexdigest()[:8], up=False)


def finish(subject, command, census):
    subject.sandbox.reset_faults()
    result = subject.hp(command, "--yes")
    if command == "up":
        assert "is ready" in result.stdout
        assert census(subject.name) == WHOLE
    else:
        assert census(subject.name) == {}
    assert "pending_operations" not in subject.run("pulumi", "stack", "export").stdout


@pytest.mark.parametrize(
    ("command", "stage", "how", "then"),
    cases((c, s, how, then) for c in STAGES for s in STAGES[c] for how in ("SIGKILL", "SIGINT") for then in STAGES),
)
def test_an_interrupted_run_is_finished_by_the_next(subject, census, command, stage, how, then):
    sandbox = subject.sandbox
    if command == "down":
        subject.up()
        subject.node_exec("controller", "sh", "-c", "echo weights > /fsx/ubuntu/last.pt", user="ubuntu")
    sandbox.faults(scope=subject.name, hold=[stage])
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    run = sandbox.popen("hp", command, "--yes", cwd=subject.folder, start_new_session=True, **quiet)
    sandbox.wait_for(lambda: any(held["scope"] == subject.name for held in sandbox.control("held")), seconds=300)
    os.killpg(run.pid, getattr(signal, how))
    if how == "SIGINT":  # one Ctrl-C waits for the steps under way
        sandbox.reset_faults()
    run.wait()

    finish(subject, then, census)

    if command == "down":
        subject.hp("down", "--yes")
        subject.hp("data", "pull", "/fsx/ubuntu/last.pt", "pulled/")
        assert (subject.folder / "pulled/last.pt").read_text() == "weights\n"


@pytest.mark.parametrize(("fault", "then"), cases((fault, then) for fault in FAULTS for then in STAGES))
def test_a_fault_of_aws_leaves_one_cluster_or_none(subject, census, fault, then):
    subject.sandbox.faults(scope=subject.name, **FAULTS[fault])
    first = subject.hp("up", "--yes", check=False)
    assert first.returncode == (fault == "a create that fails"), first.stderr
    assert "Traceback" not in first.stderr
    if first.returncode:
        assert "capacity" in first.stderr
    finish(subject, then, census)
