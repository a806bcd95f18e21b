"""The online checks and the cost, against the local AWS. No node boots."""

import json
import secrets

import pytest

from hyperpod.aws.session import Aws
from hyperpod.config.load import parse_cluster
from hyperpod.cost.estimate import estimate
from hyperpod.names import CLUSTER_TAG
from hyperpod.preflight.checks import preflight
from hyperpod.preflight.network import choose_zone
from hyperpod.sandbox.cloud.workshop import build_workshop

G6E = "ml.g6e.12xlarge"


class Case:
    """Its name is its cluster's, its access key and the scope of its faults."""

    def __init__(self, sandbox, aws):
        self.sandbox, self.aws, self.name = sandbox, aws, f"p{secrets.token_hex(4)}"

    def faults(self, **switches):
        self.sandbox.faults(scope=self.name, **switches)

    def file(self, count=1, type=G6E, worker=(), **keys):
        head = {"name": "head", "role": "controller", "type": "ml.c5.xlarge"}
        workers = {"name": "workers", "role": "worker", "type": type, "count": count, **dict(worker)}
        return parse_cluster({"name": self.name, "region": "us-west-2", "groups": [head, workers], **keys})

    def check(self, *arguments, **keys):
        return preflight(self.aws, self.file(*arguments, **keys))

    def workshop(self, **options):
        self.shop = build_workshop(self.sandbox.client, self.name, **options)
        self.network = {"subnet": self.shop.subnet, "security_group": self.shop.security_group}
        return self.shop

    def create(self, request):
        self.faults(boot_nodes=0)
        api, name = self.sandbox.client("sagemaker"), request["ClusterName"]
        api.create_cluster(**request, Tags=[{"Key": CLUSTER_TAG, "Value": name}])
        self.sandbox.wait_for(lambda: api.describe_cluster(ClusterName=name)["ClusterStatus"] == "InService")

    def file_system(self, shop, **more):
        fsx = self.sandbox.client("fsx")
        request = {"SubnetIds": [shop.subnet], "SecurityGroupIds": [shop.security_group], "StorageCapacity": 1200}
        made = fsx.create_file_system(FileSystemType="LUSTRE", **request, **more)["FileSystem"]
        ids = {"FileSystemIds": [made["FileSystemId"]]}
        self.sandbox.wait_for(lambda: fsx.describe_file_systems(**ids)["FileSystems"][0]["Lifecycle"] == "AVAILABLE")
        return made


@pytest.fixture
def case(sandbox, inside, monkeypatch, tmp_path):
    made = Case(sandbox, Aws("us-west-2"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", made.name)
    monkeypatch.setenv("HP_HOME", str(tmp_path))
    return made


def places(findings, level="error"):
    return sorted(finding.where for finding in findings if finding.level == level)


def operations(case):
    return [call["operation"] for call in case.sandbox.calls() if call["caller"] == case.name]


def test_a_zone_without_the_type_is_refused_with_the_zones_that_have_it(case):
    case.faults(zones_without_gpus=["us-west-2a", "us-west-2c"])
    assert choose_zone(case.aws, case.file()) == "us-west-2b"
    assert choose_zone(case.aws, case.file(zone="usw2-az3")) == "us-west-2c"
    assert case.check() == []
    [finding] = case.check(zone="us-west-2a")
    assert (finding.level, finding.where) == ("error", "groups[1].type")
    assert "us-west-2b (usw2-az1), us-west-2d (usw2-az4)" in finding.fix
    assert places(case.check(zone="us-west-2z")) == ["zone"]


def test_a_type_that_nobody_knows_goes_on_at_an_unknown_price_unless_there_is_a_limit(case):
    assert not places(case.check(type="ml.p9.48xlarge"))
    priced = estimate(case.aws, case.file(type="ml.p9.48xlarge"))
    assert priced.usd_per_hour is None
    assert priced.paused.usd_per_hour == pytest.approx(0.204 + 1200 * 0.21 / 730 + 0.05)
    assert priced.lines()[2].split()[-2:] == ["unknown", "unknown"]
    assert places(case.check(type="ml.p9.48xlarge", limits={"usd_per_hour": 1000})) == ["limits.usd_per_hour"]


def test_a_mistyped_count_breaks_the_limit_and_prices_are_asked_once(case):
    limits = {"usd_per_hour": 30}
    assert case.check(2, limits=limits) == []
    asked = operations(case).count("GetProducts")
    [finding] = case.check(20, limits=limits)
    assert "$263.00 an hour, above its limit of $30.00" in finding.message
    assert operations(case).count("GetProducts") == asked


def test_a_denied_check_is_not_run_and_a_limit_that_cannot_be_checked_refuses(case):
    case.faults(deny=["servicequotas:*", "ec2:DescribeInstanceTypeOfferings", "pricing:*"])
    findings = case.check(limits={"usd_per_hour": 1000})
    assert [finding.level for finding in findings] == ["not run", "not run", "error"]
    assert choose_zone(case.aws, case.file()) == "us-west-2a"
    case.faults(fail={"GetCallerIdentity": "ExpiredToken"})
    assert "expired" in preflight(Aws("us-west-2"), case.file())[0].message


def test_quotas_count_other_clusters_but_never_what_this_one_already_has(case):
    kind, shop = "ml.g5.48xlarge", case.workshop(zone="c")
    case.create(shop.request(2, kind))
    case.create(shop.request(3, kind) | {"ClusterName": f"{case.name}-other"})
    case.faults(quotas={kind: 6}, zones_without_gpus=["us-west-2a"])
    assert case.check(3, kind) == []
    listed = operations(case).count("ListServiceQuotas")
    [finding] = case.check(4, kind)
    assert "is 6, and this needs 4, beside the 3 that other clusters use" in finding.message
    assert finding.fix.endswith("--desired-value 7 --region us-west-2")
    assert operations(case).count("ListServiceQuotas") == listed + 3  # one for each quota, by its code

    case.faults(quotas={kind: None}, zones_without_gpus=["us-west-2c"])
    in_place = {"network": case.network, "limits": {"usd_per_hour": 1}, "fsx": {"id": "fs-" + "0" * 17, "links": []}}
    assert places(case.check(2, kind, **in_place)) == ["fsx.id"]
    assert "limits.usd_per_hour" in places(case.check(2, kind, **in_place), "warning")
    case.faults(fail={"DescribeNatGateways": "Unavailable"})
    assert "limits.usd_per_hour" in places(case.check(2, kind, **in_place))
    case.faults(fail=None)
    assert places(preflight(case.aws, case.file(9, kind, **in_place), paused=True)) == ["fsx.id"]
    assert places(case.check(3, kind, **in_place)) == [
        "fsx.id",
        "groups[1].type",
        "groups[1].type",
        "limits.usd_per_hour",
    ]


def test_every_fault_of_an_existing_network_file_system_and_bucket_shows_at_once(case):
    shop, ec2, s3 = case.workshop(cidr="10.9.0.0/27"), case.sandbox.client("ec2"), case.sandbox.client("s3")
    lustre = {"DeploymentType": "PERSISTENT_2", "PerUnitStorageThroughput": 125}
    link = {"path": "/mine", "s3": f"s3://{shop.bucket}/mine"}
    fsx = {"id": case.file_system(shop, LustreConfiguration=lustre)["FileSystemId"], "links": [link]}
    [finding] = case.check(network=case.network, fsx=fsx)
    assert (finding.level, "not the internet" in finding.message) == ("warning", True)

    fsx["id"] = case.file_system(shop)["FileSystemId"]
    rule = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": shop.security_group}]}
    ec2.revoke_security_group_ingress(GroupId=shop.security_group, IpPermissions=[rule])
    ec2.modify_subnet_attribute(SubnetId=shop.subnet, MapPublicIpOnLaunch={"Value": True})
    far = case.sandbox.client("s3", "eu-west-1")
    far.create_bucket(Bucket=f"{case.name}-far", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    fsx["links"] = [link | {"export": True}, {"path": "/far", "s3": f"s3://{case.name}-far/"}]
    fsx["links"].append({"path": "/none", "s3": f"s3://{case.name}-none/"})
    text = "\n".join(map(str, case.check(40, network=case.network, fsx=fsx, zone="us-west-2a", accounting="rds")))
    for expected in (
        "is in us-west-2a, but subnet-",
        "has 25 free addresses, not 42",
        "RDS needs a subnet in a second zone",
        "is a public subnet",
        "lacks the inbound rule to itself for EFA, Lustre, SSH, Slurm",
        "runs Lustre 2.10",
        "cannot have links",
        "do not let the nodes in",
        "has no versioning",
        "is in eu-west-1",
        f"there is no bucket {case.name}-none",
    ):
        assert expected in text

    s3.put_bucket_versioning(Bucket=shop.bucket, VersioningConfiguration={"Status": "Enabled"})
    exporting = {"links": [link | {"export": True}]}
    assert case.check(fsx=exporting) == []
    case.faults(deny=["s3:GetBucketVersioning"])
    assert places(case.check(fsx=exporting)) == ["fsx.links[0].export"]


def test_a_training_plan_sets_the_zone_needs_no_quota_and_is_prepaid(case):
    plan = {"training_plan": "arn:aws:sagemaker:us-west-2:123456789012:training-plan/reserved"}
    assert places(case.check(worker=plan)) == ["groups[1].training_plan"]
    case.faults(training_plans={"reserved": {"type": G6E, "count": 4, "zone": "us-west-2d"}}, quotas={G6E: 0})
    assert choose_zone(case.aws, case.file(worker=plan)) == "us-west-2d"
    assert case.check(4, worker=plan, limits={"usd_per_hour": 1}) == []
    assert places(case.check(5, worker=plan, zone="us-west-2a")) == ["groups[1].training_plan"] * 2


def test_hp_cost_prices_a_cluster_that_is_not_ours_and_what_a_pause_would_leave(case):
    shop = case.workshop()
    mounted = case.file_system(shop, LustreConfiguration={"DeploymentType": "SCRATCH_2"})
    layout = {"controller_group": "head", "fsx_dns_name": mounted["DNSName"]}
    at = {"Bucket": shop.bucket, "Key": "src/provisioning_parameters.json"}
    case.sandbox.client("s3").put_object(**at, Body=json.dumps(layout))
    case.create(shop.request(workers=2))
    result = case.sandbox.run("hp", "cost", "--cluster", case.name, "--region", "us-west-2", "--json")
    shown, resting = json.loads(result.stdout), 0.204 + 1200 * 0.14 / 730
    assert shown["usd_per_hour"] == pytest.approx(resting + 2 * 13.12, abs=1e-4)
    assert shown["paused"]["usd_per_day"] == pytest.approx(resting * 24, abs=0.01)
