import json
import random
from pathlib import Path

import pytest

from hyperpod.config.instances import known_types
from hyperpod.config.load import check_text, parse_cluster
from hyperpod.config.render import create_request, env_vars, placeholders, provisioning_parameters
from hyperpod.config.workshop.check import check_manual_files, parameters_from
from hyperpod.config.workshop.files import read_manual_files
from hyperpod.config.workshop.importing import import_cluster
from hyperpod.errors import HyperPodError

ROLE = "arn:aws:iam::111122223333:role/r"


def group(name, count=1, **more):
    return {
        "InstanceGroupName": name,
        "InstanceType": "ml.m5.xlarge",
        "InstanceCount": count,
        "ExecutionRole": ROLE,
    } | more


GROUPS = [group("gpus", 4), group("head-node"), group("my-login")]
REQUEST = {"ClusterName": "c", "InstanceGroups": GROUPS}
PARAMETERS = {
    "version": "1.0.0",
    "workload_manager": "slurm",
    "controller_group": "head-node",
    "login_group": "my-login",
    "worker_groups": [{"instance_group_name": "gpus", "partition_name": "ml.m5.xlarge"}],
    "fsx_dns_name": "fs-12345678.fsx.us-west-2.amazonaws.com",
    "fsx_mountname": "abcd",
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_files(*contents):
        paths = [Path(f"f{number}") for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            text = content if isinstance(content, str) else json.dumps(content, indent="\t")
            path.write_bytes(("\ufeff" + text.replace("\n", " \r\n")).encode())
        return read_manual_files(paths)

    return read_files


def imported(files, name=None, region=None):
    text, notes = import_cluster(files, name, region)
    return check_text(text, "cluster.yaml", Path())[0], "\n".join(map(str, notes))


def random_cluster(draw):
    names = draw.sample(["no", "1e3", "08", "null", "login", "controller", "w-1", "12"], draw.randint(3, 6))
    groups = [{"name": name, "role": "worker", "type": draw.choice(list(known_types()))} for name in names]
    groups[0]["role"], groups[1]["role"] = "controller", draw.choice(["login", "worker"])
    for worker in groups[2:]:
        extras = {"count": draw.randint(0, 9), "disk_gb": 500, "threads_per_core": 1, "partition": draw.choice(names)}
        worker.update(draw.sample(list(extras.items()), draw.randint(0, 4)))
    draw.shuffle(groups)
    return parse_cluster(
        {
            "name": draw.choice(names),
            "region": "eu-north-1",
            "groups": groups,
            "network": {"subnet": "subnet-12345678", "security_group": "sg-12345678"},
            "fsx": {"id": "fs-12345678"},
            "users": [{"name": "ana", "uid": draw.randint(2000, 3000), "home": draw.choice(["/fsx/ana", "/fsx/h/a"])}],
            "setup": draw.choice(["scripts", "managed"]),
            "node_recovery": draw.random() < 0.5,
            "tags": {name: draw.choice(["", "3.10", "チーム a", "true"]) for name in names[:2]},
        }
    )


def test_rendering_and_importing_gives_the_same_cluster(read):
    draw = random.Random(4)
    for _ in range(12):
        cluster = random_cluster(draw)
        deployed = placeholders(cluster)
        contents = [create_request(cluster, deployed), "".join(f"{u.name},{u.uid},{u.home}" for u in cluster.users)]
        contents.append("\n".join(f"export {key}={value}" for key, value in env_vars(cluster, deployed).items()))
        contents += [provisioning_parameters(cluster, deployed)] if cluster.setup == "scripts" else []
        draw.shuffle(contents)
        files = read(*contents)
        assert imported(files)[0] == cluster
        assert check_manual_files(files) == []


def test_a_bare_list_has_its_roles_guessed_and_said(read):
    cluster, notes = imported(read(GROUPS), "c", "us-west-2")
    assert [g.role for g in cluster.groups] == ["worker", "controller", "login"]
    assert "guessed the roles: gpus as worker, head-node as controller" in notes
    assert f"dropped the execution role {ROLE}" in notes


def test_describe_clusters_output_gives_target_counts_and_the_region(read):
    live = [
        {"InstanceGroupName": "controller", "InstanceType": "ml.m5.xlarge", "TargetCount": 1, "Status": "InService"}
    ]
    live.append(
        live[0] | {"InstanceGroupName": "w", "TargetCount": 0, "CurrentCount": 2, "CapacityRequirements": {"Spot": {}}}
    )
    arn = "arn:aws:sagemaker:eu-west-1:111122223333:cluster/abcdefghijkl"
    cluster, notes = imported(read({"ClusterArn": arn, "ClusterName": "c", "InstanceGroups": live}))
    assert (cluster.region, cluster.workers[0].count) == ("eu-west-1", 0)
    assert "dropped InstanceGroups[1].CapacityRequirements" in notes
    assert "does not take over" in notes
    assert "Count" not in notes


def test_placeholders_are_left_out_and_variables_filled_in(read):
    request = REQUEST | {"VpcConfig": {"Subnets": ["${SUBNET_ID}"], "SecurityGroupIds": ["$SECURITY_GROUP"]}}
    cluster, notes = imported(read(request, PARAMETERS, "ana,2001,/home/ana"))
    assert (cluster.network.subnet, cluster.fsx.id, cluster.users[0].home) == (None, None, "/fsx/ana")
    for said in ("'${SUBNET_ID}' is a placeholder", "fs-12345678 cannot be reached", "/home/ana is not on FSx"):
        assert said in notes
    env = "SUBNET_ID=old\nexport SUBNET_ID='subnet-12345678' # private\nexport SECURITY_GROUP=sg-12345678"
    cluster, _ = imported(read(request, PARAMETERS, env))
    assert (cluster.network.subnet, cluster.fsx.id) == ("subnet-12345678", "fs-12345678")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ([GROUPS], r"(?s)pass --name.*pass --region"),
        ([PARAMETERS], "none of the files lists the instance groups"),
        ([REQUEST, GROUPS], "same kind"),
        ([REQUEST | {"Orchestrator": {"Eks": {}}}], "EKS"),
        ([REQUEST, PARAMETERS | {"login_group": "my-logn"}], "f1:5: error: f0 has no group 'my-logn'\n.*'my-login'"),
        ([REQUEST, PARAMETERS | {"worker_groups": []}], "f0:4: error: f1 gives group 'gpus' no role"),
        ([REQUEST, PARAMETERS, "AWS_REGION=us-east-1"], "us-west-2 here, but us-east-1 in f2:1"),
        ([REQUEST, PARAMETERS, "FSX_ID=fs-87654321"], "fs-87654321 here, but fs-12345678"),
        ([REQUEST, PARAMETERS, "a,2001\nb,2001"], "f2:2: error: 'b' has uid 2001"),
        (['{"InstanceGroups": [],\n}'], "f0:2: error: this is not valid JSON"),
        (['{"InstanceGroups": [],\n"InstanceGroups": []}'], "f0:2: .*given twice"),
        ([[group("g", "4")]], "f0:5: .*whole number"),
        (["// mine\n" + json.dumps(REQUEST)], "f0:1: error: this is not valid JSON"),
        ([REQUEST, PARAMETERS, "sep=,\na,2001,/fsx/a#b"], "f2:2: error: home is not in the right form"),
        (["[" * 100_000], "nested too deep"),
        (["name: x\n"], "no file that we recognise"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_files_that_cannot_be_imported_are_refused_with_the_cause(read, contents, cause):
    with pytest.raises(HyperPodError, match=cause):
        imported(read(*contents))


@pytest.mark.parametrize(
    ("request_", "parameters", "says"),
    [
        (REQUEST | {"VpcConfg": {}}, PARAMETERS, "did you mean 'VpcConfig'"),
        (REQUEST | {"ClusterName": "a_b"}, PARAMETERS, "'a_b'"),
        (
            REQUEST | {"VpcConfig": {"Subnets": ["subnet-xxx"], "SecurityGroupIds": ["sg-12345678"]}},
            PARAMETERS,
            "placeholder",
        ),
        ([group("gpus"), group("head-node", 2), group("my-login")], PARAMETERS, "must have 1"),
        ([*GROUPS[:2], group("my-login", SlurmConfig={"NodeType": "Login"})], PARAMETERS, "AWS refuses that together"),
        (REQUEST, PARAMETERS | {"fsx_mountname": "${FSX_MOUNTNAME}"}, "MountName"),
        (REQUEST, {key: value for key, value in PARAMETERS.items() if key != "version"}, "has no 'version'"),
    ],
)
def test_a_hand_written_pair_is_checked(read, request_, parameters, says):
    (finding,) = check_manual_files(read(request_, parameters))
    assert finding.level == "error"
    assert says in str(finding)


def test_parameters_are_written_from_someones_own_request(read):
    files = read(REQUEST, "AWS_REGION=us-west-2\nFSX_ID=fs-12345678\nFSX_MOUNTNAME=abcd")
    assert parameters_from(files, None, None, None)[0] == PARAMETERS
    other, notes = parameters_from(files, "fs-87654321", None, None)
    assert (other["fsx_mountname"], notes[-1].message) == ("xxxxxxxx", "fsx_mountname is a placeholder")
