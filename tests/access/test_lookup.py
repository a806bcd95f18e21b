import io
import json
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

from hyperpod.access import connection, ssm
from hyperpod.access.lookup import by_name, look_up, remembered
from hyperpod.access.tunnel import locate
from hyperpod.errors import HyperPodError
from hyperpod.target import Target

LAYOUT = json.dumps({"controller_group": "z-first", "login_group": None})


class FakeAws:
    """Answers for every service, and counts the calls."""

    def __init__(self, workers=2, region="us-west-2", account="111111111111", exists=True, hostnames=True):
        self.calls, self.layout, self.exists = [], LAYOUT, exists
        self.arn, self.account = f"arn:aws:sagemaker:{region}:{account}:cluster/abcdef123456", account
        self.groups = [
            {"InstanceGroupName": n, "LifeCycleConfig": {"SourceS3Uri": "s3://b/"}} for n in ("a", "z-first")
        ]
        self.nodes = [
            {"InstanceId": f"i-{n:08x}", "InstanceGroupName": "a" if n else "z-first"}
            | {"InstanceStatus": {"Status": "Running"}}
            | ({"PrivateDnsHostname": f"ip-10-0-{n // 250}-{n % 250}.ec2.internal"} if hostnames else {})
            for n in range(workers + 1)
        ]
        self.target = Target("ml", region)
        self.target.aws.client = lambda service, region=None: self

    def get_caller_identity(self):
        return {"Account": self.account}

    def describe_cluster(self, ClusterName):
        self.calls.append("describe")
        if not self.exists:
            raise ClientError({"Error": {"Code": "ResourceNotFound"}}, "DescribeCluster")
        names = {"ClusterName": "ml", "ClusterArn": self.arn}
        return names | {"ClusterStatus": "InService", "InstanceGroups": self.groups}

    def list_cluster_nodes(self, ClusterName, MaxResults, NextToken="0"):
        self.calls.append("list")
        end = int(NextToken) + MaxResults
        token = str(end) if end < len(self.nodes) else ""
        return {"ClusterNodeSummaries": self.nodes[int(NextToken) : end], "NextToken": token}

    def get_object(self, Bucket, Key):
        self.calls.append(Key)
        if self.layout is None:
            raise ClientError({"Error": {"Code": "AccessDenied"}}, "GetObject")
        return {"Body": io.BytesIO(self.layout.encode("utf-8-sig"))}


def test_one_of_a_thousand_nodes_is_found_with_no_call_per_node_and_then_with_none():
    aws = FakeAws(workers=999)
    assert locate(aws.target, "ip-10-0-3-249")[1].label == "a/999"
    assert aws.calls == ["describe", *["list"] * 10, "provisioning_parameters.json"]
    assert locate(aws.target, None)[1].group == "z-first"
    assert len(aws.calls) == 12


def test_slurm_names_that_aws_leaves_out_come_from_the_controller_once(monkeypatch):
    aws, commands = FakeAws(hostnames=False), []

    def call(self, function):
        commands.append(function)
        return {f"i-{n:08x}": f"ip-10-0-0-{n}" for n in range(3)}

    monkeypatch.setattr(connection.Runtime, "call", call)
    assert connection.Connection(aws.target, "ip-10-0-0-2").node.instance_id == "i-00000002"
    assert look_up(aws.target).one("ip-10-0-0-1").instance_id == "i-00000001"
    assert len(commands) == 1


def test_roles_come_from_the_api_when_it_has_them():
    aws = FakeAws()
    for group, kind in zip(aws.groups, ("Controller", "Compute"), strict=True):
        group["SlurmConfig"] = {"NodeType": kind}
    assert look_up(aws.target).roles == {"a": "controller", "z-first": "worker"}
    assert aws.calls == ["describe", "list"]


def test_roles_come_from_a_node_when_the_bucket_is_closed(monkeypatch):
    aws = FakeAws()
    aws.layout = None
    monkeypatch.setattr(ssm, "run_script", lambda *arguments: LAYOUT)
    assert look_up(aws.target).one(None).group == "z-first"


def test_the_controller_is_never_guessed():
    aws = FakeAws()
    aws.layout, aws.nodes[0]["InstanceStatus"] = "not JSON", {"Status": "Pending"}
    aws.nodes = aws.nodes[:1]
    with pytest.raises(HyperPodError, match="which group of 'ml' is the controller"):
        look_up(aws.target).one(None)


@pytest.mark.parametrize("change", ["key", "profile", "file", "region"])
def test_a_lookup_is_not_reused_where_it_might_mean_another_cluster(monkeypatch, tmp_path, change):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    target = FakeAws().target
    assert look_up(target) == remembered(target)
    if change == "key":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "other")
    elif change == "file":
        (tmp_path / "config").write_text("[default]\nrole_arn = other\n")
    else:
        target = Target("ml", "eu-west-1") if change == "region" else Target("ml", "us-west-2", "other")
    assert remembered(target) is None


@pytest.mark.parametrize(
    ("elsewhere", "fix"), [({"region": "eu-west-1"}, "--region us-west-2"), ({"account": "222222222222"}, "--profile")]
)
def test_a_wrong_account_or_region_is_named(elsewhere, fix):
    look_up(FakeAws().target)
    with pytest.raises(HyperPodError, match="last seen in account 111111111111, region us-west-2") as refused:
        look_up(FakeAws(exists=False, **elsewhere).target)
    assert fix in refused.value.fix


def test_a_cluster_files_name_is_remembered_only_while_the_file_is_unchanged(tmp_path):
    file = tmp_path / "cluster.yaml"
    for name in ("aa", "bb"):
        file.write_text(f"name: {name}\nregion: us-west-2\n")
        first, second = by_name(Target(file=file)), by_name(Target(file=file))
        assert (first.name, second.name, second.region, second.file) == (name, name, "us-west-2", None)
    assert by_name(Target(region="eu-west-1", file=file)).region == "eu-west-1"


def test_a_node_that_is_still_booting_says_so(monkeypatch):
    aws = FakeAws()
    aws.nodes[1]["InstanceStatus"] = {"Status": "Pending"}

    def start_session(**request):
        raise ClientError({"Error": {"Code": "TargetNotConnected"}}, "StartSession")

    aws.start_session, aws.meta = start_session, SimpleNamespace(endpoint_url="")
    monkeypatch.setattr(ssm, "find_plugin", lambda: "true")
    with pytest.raises(connection.Unreachable, match=r"a/1 \(i-00000001\) is still booting"):
        connection.Connection(aws.target, "a/1").run(["true"])
