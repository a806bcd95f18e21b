import pytest

from hyperpod.aws.inventory import Inventory, Resource
from hyperpod.deployment.removal import is_foreign
from hyperpod.names import OWNER_TAG
from hyperpod.stack.operations import State
from hyperpod.stack.pulumi_cli import failure_in

TAGS = {"tags": {OWNER_TAG: "o"}}
STATE = State(
    [
        {"type": "pulumi:pulumi:Stack"},
        {"type": "aws:ec2/vpc:Vpc", "id": "vpc-1", "inputs": TAGS},
        {"type": "aws:fsx/lustreFileSystem:LustreFileSystem", "id": "fs-1", "inputs": TAGS},
        {"type": "aws:s3/bucketObjectv2:BucketObjectv2", "id": "src/a", "inputs": {**TAGS, "key": "src/a"}},
    ],
    interrupted=False,
)


def live(*resources, denied=()):
    return Inventory([Resource(kind, id, "t", "o", item) for kind, id, item in resources], list(denied))


VPC, FSX = ("VPC", "vpc-1", {}), ("file system", "fs-1", {"Lifecycle": "AVAILABLE", "StorageCapacity": 1200})


def test_a_state_that_matches_needs_no_repair():
    inventory = live(VPC, FSX, ("cluster", "t", {}))
    assert (STATE.strays(inventory), STATE.has_vanished(inventory)) == ([], False)


def test_what_the_state_lacks_or_aws_is_deleting_is_a_stray():
    inventory = live(VPC, ("file system", "fs-1", {"Lifecycle": "DELETING"}), ("NAT gateway", "nat-1", {}))
    assert [stray.id for stray in STATE.strays(inventory)] == ["fs-1", "nat-1"]


@pytest.mark.parametrize(("asked", "stale"), [(1200, False), (2400, True), (0, False)])
def test_a_growth_that_did_not_happen_makes_the_state_stale(asked, stale):
    size = {"type": "pulumi-python:dynamic/hyperpod:FileSystemSize", "outputs": {"size_gib": asked}}
    assert State([size], interrupted=False).overstates_fsx(live(VPC, FSX)) is stale


def test_what_aws_lacks_has_vanished():
    assert STATE.has_vanished(live(VPC))


@pytest.mark.parametrize(
    ("interface", "foreign"),
    [
        ({"Groups": [{"GroupId": "sg-ours"}], "Attachment": {"InstanceOwnerId": "999"}}, False),
        ({"Groups": [{"GroupId": "sg-ours"}]}, False),
        ({"InterfaceType": "nat_gateway"}, False),
        ({"Groups": [{"GroupId": "sg-ours"}], "Attachment": {"InstanceOwnerId": "111"}}, True),
        ({"Groups": [{"GroupId": "sg-theirs"}]}, True),
    ],
)
def test_an_interface_is_foreign_unless_a_service_made_it_for_us(interface, foreign):
    assert is_foreign(interface, {"sg-ours"}, "111") is foreign


def test_a_failed_run_is_told_by_its_causes_alone():
    guard = "urn:pulumi:s::hyperpod::hyperpod:index:HyperPodCluster$pulumi-python:dynamic/hyperpod:TeardownGuard::h"
    vpc = "urn:pulumi:s::hyperpod::hyperpod:index:Network$aws:ec2/vpc:Vpc::h-vpc"
    diagnostics = [
        {"severity": "info", "message": "Saving\n"},
        {
            "severity": "error",
            "urn": guard,
            "message": "hyperpod.errors.HyperPodError: jobs are running\n  fix: wait\n",
        },
        {"severity": "error", "urn": vpc, "message": "VpcLimitExceeded\n"},
        {"severity": "error", "message": "update failed\n"},
    ]
    assert failure_in(diagnostics) == "jobs are running\n  fix: wait\nVpc: VpcLimitExceeded"
