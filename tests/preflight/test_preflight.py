from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperpod.config.model import Cluster, Group
from hyperpod.names import CLUSTER_TAG, OWNER_TAG
from hyperpod.preflight import checks, network, quotas, storage
from hyperpod.preflight.network import best_zone, check_offers, judge_group, judge_routes
from hyperpod.preflight.storage import judge_file_system, judge_links

ZONES = {f"us-west-2{letter}": f"usw2-az{number}" for number, letter in enumerate("abcd", 1)}
CPU = Cluster("t", "us-west-2", (Group("head", "controller", "ml.c5.xlarge"),))
GPU = replace(CPU, groups=(*CPU.groups, Group("gpu", "worker", "ml.p5.48xlarge")))
SUBNET = {"SubnetId": "subnet-1", "VpcId": "vpc-1", "CidrBlock": "10.0.128.0/17"}
ITSELF = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": "sg-1"}]}
OPEN = {"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}


def tcp(first, last, cidr="10.0.0.0/16"):
    return {"IpProtocol": "tcp", "FromPort": first, "ToPort": last, "IpRanges": [{"CidrIp": cidr}]}


def test_every_check_is_run():
    modules = (checks, network, quotas, storage)
    written = {name for module in modules for name in vars(module) if name.startswith("check_")}
    assert written - {check.__name__ for check in checks.CHECKS.values()} == {
        "check_linked_bucket",
        "check_limit",
        "check_offers",
    }


@given(st.fixed_dictionaries({group.type: st.sets(st.sampled_from(list(ZONES))) for group in GPU.groups}))
def test_the_chosen_zone_passes_exactly_when_some_zone_offers_everything(offers):
    findings = list(check_offers(GPU, best_zone(ZONES, offers), ZONES, offers))
    assert (not findings) == bool(set.intersection(*offers.values()))


@pytest.mark.parametrize(
    ("cluster", "inbound", "outbound", "expected"),
    [
        (GPU, [ITSELF], [ITSELF, OPEN], None),
        (GPU, [ITSELF], [OPEN], "outbound rule to itself for EFA"),
        (GPU, [ITSELF], [ITSELF], "HTTPS"),
        (CPU, [tcp(0, 1020), tcp(1021, 65535)], [OPEN], None),
        (CPU, [tcp(0, 988), tcp(1021, 65535)], [OPEN], "inbound rule to itself for Lustre"),
        (CPU, [tcp(0, 65535, "10.0.128.0/24")], [OPEN], "Lustre, SSH, Slurm"),
    ],
)
def test_security_groups(cluster, inbound, outbound, expected):
    group = {"GroupId": "sg-1", "VpcId": "vpc-1", "IpPermissions": inbound, "IpPermissionsEgress": outbound}
    messages = [finding.message for finding in judge_group(cluster, group, SUBNET)]
    assert [expected in message for message in messages] == [True] if expected else not messages


@pytest.mark.parametrize(
    ("way_out", "endpoint_tables", "expected"),
    [
        ({"NatGatewayId": "nat-1"}, [], []),
        ({"TransitGatewayId": "tgw-1"}, [], []),
        ({"GatewayId": "igw-1"}, ["rtb-1"], ["error"]),
        ({"NatGatewayId": "nat-1", "State": "blackhole"}, ["rtb-2"], ["error"]),
        ({"NatGatewayId": "nat-1", "State": "blackhole"}, ["rtb-1"], ["warning"]),
    ],
)
def test_routes(way_out, endpoint_tables, expected):
    table = {"RouteTableId": "rtb-1", "Routes": [{"DestinationCidrBlock": "0.0.0.0/0", **way_out}]}
    endpoint = {"ServiceName": "com.amazonaws.us-west-2.s3", "RouteTableIds": endpoint_tables}
    assert [finding.level for finding in judge_routes(SUBNET, table, [endpoint])] == expected


@pytest.mark.parametrize(
    ("path", "owner", "clashes"), [("/dataset", "t", 0), ("/dataset/x", "u", 1), ("/", "u", 2), ("/data", "u", 0)]
)
def test_links_clash_only_with_other_peoples_overlapping_ones(path, owner, clashes):
    system = {"FileSystemId": "fs-1", "LustreConfiguration": {"DeploymentType": "PERSISTENT_2"}}
    link = {"FileSystemPath": path, "DataRepositoryPath": "s3://b/", "Tags": [{"Key": CLUSTER_TAG, "Value": owner}]}
    assert len(list(judge_links(CPU, system, [link]))) == clashes


def test_another_clusters_own_file_system_is_not_borrowed():
    tags = [{"Key": CLUSTER_TAG, "Value": "first"}, {"Key": OWNER_TAG, "Value": "abc"}]
    system = {"FileSystemId": "fs-1", "FileSystemType": "LUSTRE", "Lifecycle": "AVAILABLE"}
    assert list(judge_file_system(system)) == []
    (finding,) = judge_file_system({**system, "Tags": tags})
    assert "belongs to cluster first" in finding.message
