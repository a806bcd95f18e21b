"""What the program declares, under Pulumi's mocks. Pulumi deletes a resource before all that it depends on."""

import asyncio
import gzip
import json
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pulumi
import pytest
import yaml
from pulumi.runtime.mocks import MockMonitor
from pulumi.runtime.rpc import deserialize_properties

from hyperpod.aws.session import Aws
from hyperpod.config.load import parse_cluster
from hyperpod.deployment.admission import Admission
from hyperpod.errors import HyperPodError
from hyperpod.infra import hyperpod_cluster
from hyperpod.names import CLUSTER_TAG, OWNER_TAG

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # pulumi-aws, of its own classes
FILE = """
name: stored
region: us-west-2
groups:
  - {name: controller, role: controller, type: ml.c5.xlarge}
  - {name: workers, role: worker, type: ml.g6e.12xlarge, count: 2}
tags: {team: speech}
"""
SECRET = "arn:aws:secretsmanager:us-west-2:123456789012:secret:db"
THEIRS = "network: {subnet: subnet-0123abcd, security_group: sg-0123abcd}\nfsx: {id: fs-0123456789abcdef0}"


class Cloud(pulumi.runtime.Mocks):
    def new_resource(self, args):
        made = {"arn": f"arn:{args.name}", "bucket": args.name, "name": args.name, "dnsName": "fsx", "mountName": "m"}
        made |= {"endpoint": "db:3306", "masterUserSecrets": [{"secretArn": SECRET}]}
        outputs = made | {key: value for key, value in args.inputs.items() if value is not None}
        if args.typ.endswith(":Claim"):
            outputs["deployment"] = outputs["deployment"] | {"owner": "owner"}
        return f"id-{args.name}", outputs

    def call(self, args):
        raise AssertionError(f"the program called {args.token}")


class Stack(MockMonitor):
    def __init__(self):
        super().__init__(Cloud())
        self.declared = {}

    def RegisterResource(self, request):
        reply = super().RegisterResource(request)
        if request.custom:
            self.declared[reply.urn] = SimpleNamespace(
                kind=request.type.rpartition(":")[2],
                urn=reply.urn,
                identity=(request.type, request.name),
                inputs=deserialize_properties(request.object),
                needs=[*request.dependencies, request.provider.rpartition("::")[0]],
                retained=request.retainOnDelete,
            )
        return reply

    def all(self, *kinds):
        return [resource for resource in self.declared.values() if resource.kind in kinds]

    def outlive(self, kind):
        """The resources that are still there while the one of that kind is deleted."""

        @cache
        def needs(urn):
            direct = set(self.declared[urn].needs) & self.declared.keys()
            return direct.union(*map(needs, direct))

        (resource,) = self.all(kind)
        return [self.declared[urn] for urn in needs(resource.urn)]


@pytest.fixture
def declare(monkeypatch):
    monkeypatch.setattr(Aws, "identity", {"Account": "123456789012", "Arn": "arn:aws:iam::123456789012:user/u"})
    monkeypatch.setattr(hyperpod_cluster, "admit", lambda *_: Admission("us-west-2a", [], False))
    monkeypatch.setattr(hyperpod_cluster, "estimate", lambda *_: SimpleNamespace(lines=list))
    monkeypatch.setattr(hyperpod_cluster, "second_zone", lambda *_: "us-west-2b")
    monkeypatch.setattr(hyperpod_cluster, "require_subnet", lambda *_: {"VpcId": "vpc-theirs"})
    asyncio.set_event_loop(loop := asyncio.new_event_loop())

    def declare(more="", stack=None):
        stack = stack or Stack()
        pulumi.runtime.set_mocks(stack.mocks, preview=False, monitor=stack)
        pulumi.runtime.test(
            lambda: hyperpod_cluster.HyperPodCluster("hyperpod", parse_cluster(yaml.safe_load(FILE + more))).arn
        )()
        return stack

    yield declare
    loop.close()


def test_the_save_runs_while_all_that_it_needs_is_still_there(declare):
    stack = declare("accounting: rds")
    needed = stack.all(
        *("ClusterRequest", "LustreFileSystem", "DataRepositoryAssociation", "DataBucket", "Role", "RolePolicy"),
        *("NatGateway", "RouteTableAssociation", "VpcEndpoint", "InternetGateway", "SecurityGroup", "Instance"),
    )
    assert len(needed) > 15
    assert [resource.urn for resource in needed if resource not in stack.outlive("TeardownGuard")] == []
    assert "ClusterReady" not in {resource.kind for resource in stack.outlive("TeardownGuard")}


def test_pulumi_never_deletes_fsx_and_its_guards_go_first(declare):
    stack = declare()
    (fsx,) = stack.all("LustreFileSystem")
    assert fsx.retained
    assert fsx in stack.outlive("FileSystemGuard")
    assert "NetworkGuard" in {resource.kind for resource in stack.outlive("LustreFileSystem")}
    assert {"Subnet", "SecurityGroup", "Role", "DataBucket"} <= {r.kind for r in stack.outlive("NetworkGuard")}


def test_nothing_is_made_before_the_claim_or_left_without_its_tags(declare):
    stack = declare("accounting: rds")
    (claim,) = stack.all("Claim")
    for resource in stack.declared.values():
        assert resource is claim or set(resource.needs) & stack.declared.keys(), resource.urn
    for resource in stack.all(
        *["Vpc", "Subnet", "Eip", "NatGateway", "LustreFileSystem", "Role", "Bucket", "Instance", "VpcEndpoint"]
    ):
        assert resource.inputs["tags"].items() >= {CLUSTER_TAG: "stored", OWNER_TAG: "owner", "team": "speech"}.items()
    (request,) = stack.all("ClusterRequest")
    assert {"Key": OWNER_TAG, "Value": "owner"} in json.loads(request.inputs["request"])["Tags"]


def test_nothing_is_open_to_the_outside_and_no_password_reaches_the_state(declare):
    stack = declare("accounting: rds")
    (group,), (database,), (block,) = map(stack.all, ("SecurityGroup", "Instance", "BucketPublicAccessBlock"))
    assert group.inputs["ingress"] == [{"protocol": "-1", "fromPort": 0, "toPort": 0, "self": True}]
    assert (database.inputs["manageMasterUserPassword"], database.inputs.get("password")) == (True, None)
    assert not database.inputs.get("publiclyAccessible")
    assert sum(value is True for value in block.inputs.values()) == 4


def test_a_network_and_fsx_that_exist_are_used_and_not_declared(declare):
    stack = declare(THEIRS)
    assert stack.all("Vpc", "Subnet", "SecurityGroup", "NatGateway", "LustreFileSystem") == []
    (request,) = stack.all("ClusterRequest")
    assert json.loads(request.inputs["request"])["VpcConfig"]["Subnets"] == ["subnet-0123abcd"]


def test_a_refusal_comes_before_any_resource(declare, monkeypatch):
    monkeypatch.setattr(hyperpod_cluster, "admit", Mock(side_effect=HyperPodError("over the quota")))
    with pytest.raises(HyperPodError, match="over the quota"):
        declare(stack=(stack := Stack()))
    assert stack.declared == {}


def test_every_resource_of_a_released_state_keeps_its_type_and_name(declare):
    state = json.loads(gzip.decompress((Path(__file__).parents[1] / "e2e/stack/state-0.1.json.gz").read_bytes()))
    stored = {(r["type"], r["urn"].rpartition("::")[2]) for r in state["deployment"]["resources"] if r["custom"]}
    stored = {(kind, name) for kind, name in stored if "BucketObject" not in kind and not name.startswith("default")}
    assert len(stored) > 25
    assert stored - {resource.identity for resource in declare().declared.values()} == set()
