import random
import re
from dataclasses import replace
from ipaddress import IPv4Network
from itertools import combinations
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from hyperpod.config import rules, users
from hyperpod.config.load import check_data, check_file, check_text, cluster_schema, load_cluster, parse_cluster
from hyperpod.config.model import Hook, Link, Network, User
from hyperpod.config.subnets import PREFIX_LENGTHS, addresses_needed, plan_subnets
from hyperpod.errors import FindingsError
from hyperpod.yamlfile.document import parse_document

BASE = """\
name: t
region: us-west-2
groups:
  - {name: head, role: controller, type: ml.c5.xlarge}
  - {name: gpu, role: worker, type: ml.g6e.12xlarge}
"""
NETWORK = "network: {subnet: subnet-12345678, security_group: sg-12345678}\n"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl ana@laptop"
PRIVATE = "-----BEGIN OPENSSH PRIVATE KEY----- hunter2"
PLAN = "arn:aws:sagemaker:us-east-1:111122223333:training-plan/p"
LDAP = "ldap: {uri: 'ldaps://d', search_base: dc=x, bind_dn: cn=r, bind_secret: "
SECRET = "'arn:aws:secretsmanager:us-west-2:111122223333:secret:s'"


def check(more, folder=Path()):
    return check_text(BASE + more, "f", folder)


def worker(settings):
    return f"  - {{name: w, role: worker, {settings}}}"


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("zome: us-west-2a", "error: unknown key 'zome'.*did you mean 'zone'"),
        ("zone: us-east-1a", "error: zone us-east-1a is not in region"),
        ("  - {name: a_b, role: worker, type: ml.c5.large}", "error: .*'a_b'.*no dot or underscore"),
        ('  - {name: "a\\n", role: worker, type: ml.c5.large}', "error: .*not in the right form"),
        ("  - {name: GPU, role: worker, type: ml.c5.large}", "error: two groups"),
        ("  - {name: w, role: controller, type: ml.c5.large}", "error: .*second controller"),
        ("  - {name: w, role: login, type: ml.c5.large, partition: p}", "error: .*only workers"),
        ("  - {name: w, role: worker, typ: ml.c5.large}", "error: unknown key 'typ'"),
        (worker("type: ml.c5.large, count: 010"), "error: .*whole number: it is '010'.*leading zeros"),
        (worker("type: ml.c5.large, count: -1"), "error: .*at least 0"),
        (worker("type: ml.c5.large, partition: default"), "error: Slurm reserves"),
        (worker("type: ml.c7g.large, threads_per_core: 2"), "error: .*one thread per core"),
        (worker("type: ml.c5.large, health_checks: [stress]"), "error: deep health checks"),
        (worker(f"type: ml.p5.48xlarge, training_plan: '{PLAN}'"), "error: the training plan is in us-east-1"),
        (worker("type: ml.g6e.12xlarg"), "warning: .*did you mean ml.g6e.12xlarge"),
        (worker("type: ml.z9-new.96xlarge"), "warning: .*not an instance type that we know"),
        (worker("type: ml.c5.large, partition: a.b") + "\nsetup: managed", "warning: .*is called 'a-b'"),
        ("network: {cidr: banana}", "error: 'banana' is not a range"),
        ("network: {cidr: 10.0.0.0/8}", "error: .*too large"),
        ("network: {cidr: 10.0.0.1/16}", "error: .*write 10.0.0.0/16"),
        ("network: {cidr: 127.0.0.0/16}", "error: AWS does not allow"),
        ("network: {cidr: 172.17.0.0/20}", "error: .*Docker"),
        ("network: {subnet: subnet-12345678}", "error: .*needs its security_group"),
        (NETWORK.replace("{", "{cidr: 10.1.0.0/16, "), "error: `cidr` is for a new VPC"),
        ("fsx: {id: fs-12345678}", "error: a new VPC cannot reach"),
        ("fsx: {id: fs-12345678, size_gib: 2400}\n" + NETWORK, "error: `size_gib` is for a new file system"),
        ("fsx: {size_gib: 3600}", "error: .*use 2400 or 4800"),
        ("fsx: {throughput: 200}", "error: .*125, 250, 500, 1000"),
        ("fsx: {deployment: SCRATCH_2, throughput: 250}", "error: .*remove `throughput`"),
        ("fsx: {links: [{path: /a}, {path: /a/b}]}", "error: links /a and /a/b overlap"),
        ("fsx: {links: [{path: /a, s3: 's3://bkt'}, {path: /b, s3: 's3://bkt/x'}]}", "error: s3://bkt/ and"),
        ("fsx: {links: [{path: /a/../b}]}", "error: .*write it plainly"),
        ("fsx: {links: [{path: /fsx/data}]}", "error: .*write /data"),
        ("fsx: {links: [{path: /}]}", "error: .*would export the home of 'ubuntu'"),
        ("fsx: {links: [{path: /ubuntu/.ssh}]}", "error: .*private keys"),
        ("users: [results]", "error: .*would export the home of 'results'"),
        ("users: [{name: ana, home: /fsx/results/ana}]", "error: .*would export the home of 'ana'"),
        ("users: [slurm]", "error: the nodes already have"),
        ("users: [{name: a, uid: 1000}]", "error: .*at least 1002"),
        ("users: [{name: a, uid: 2001}, {name: b, uid: 2001}]", "error: 'b' has uid 2001, which belongs to 'a'"),
        ("users: [{name: a, uid: 2001}, {name: a, uid: 2002}]", "error: user 'a' is given twice"),
        ("users: [a, {name: b, home: /fsx/a/b}]", "error: .*lies in the home of 'a'"),
        ("users: [{name: a, home: /home/a}]", "error: .*under /fsx"),
        ("users: [{name: a, home: /fsx/../etc}]", "error: .*under /fsx"),
        ("users: [{name: a, public_keys: [ssh-rsa cut]}]", "error: .*not an OpenSSH public key"),
        (f"users: [{{name: a, public_keys: ['{PRIVATE}']}}]", "error: .*is a private key"),
        ("users: absent.txt", "error: `users` names the file absent.txt"),
        ("hooks: [absent.sh]", "error: there is no readable script"),
        (LDAP + "hunter2}", "error: ldap.bind_secret.*Secrets Manager"),
        (LDAP + SECRET + ", ca_certificate: absent.pem}", "error: .*PEM certificate"),
        ("limits: {usd_per_hour: $20}", "error: .*must be a number"),
        ("tags: {'aws:x': y}", "error: .*reserved prefix"),
        ("tags: {'hyperpod-kit:paused': y}", "error: .*reserved prefix"),
        ("tags: {team: R&D}", "error: .*holds '&'"),
        ("tags: {team: a, Team: b}", "error: .*only in case"),
    ],
)
def test_a_mistake_gets_one_finding_with_its_line_and_fix(line, says):
    cluster, (finding,) = check(line)
    assert re.match(f"f:6: {says}", str(finding), re.DOTALL)
    assert finding.fix
    assert "hunter2" not in str(finding)
    assert (cluster is None) == (finding.level == "error")


def test_every_rule_is_run():
    written = {f for module in (rules, users) for name, f in vars(module).items() if name.startswith("check_")}
    assert written == set(rules.RULES)


def test_problems_of_every_kind_come_at_once_in_the_files_order():
    text = BASE.replace("role: controller", "role: controller, count: 2") + "fsx: {size_gib: 5000}\nnmae: x\nname: u\n"
    assert [finding.where for finding in check_text(text, "f", Path())[1]] == ["f:4", "f:6", "f:7", "f:8"]


def test_a_cluster_needs_a_controller_and_enough_addresses():
    assert "no group is the controller" in check_text(BASE.replace("controller", "login"), "f", Path())[1][0].message
    (finding,) = check(worker("type: ml.p5.48xlarge, count: 4") + "\nnetwork: {cidr: 10.0.0.0/24}")[1]
    assert "needs 133 addresses" in finding.message


def test_a_link_to_ones_own_bucket_only_imports_unless_told():
    links = "[{path: /a/}, {path: /b, s3: 's3://mine'}, {path: /c, s3: 's3://other/x', export: yes}]"
    assert check(f"fsx: {{links: {links}}}")[0].fsx.links == (
        Link("/a", None, True),
        Link("/b", "s3://mine/", False),
        Link("/c", "s3://other/x/", True),
    )


def test_defaults():
    cluster = check("")[0]
    assert [link.path for link in cluster.fsx.links] == ["/dataset", "/results"]
    assert (cluster.workers[0].partition, cluster.workers[0].count, cluster.controller.partition) == (
        "ml.g6e.12xlarge",
        1,
        None,
    )
    assert check("fsx: {id: fs-12345678}\n" + NETWORK)[0].fsx.links == ()
    assert check("fsx: {deployment: SCRATCH_2}")[0].fsx.throughput is None


def test_a_derived_uid_never_changes():
    assert check("users: [bo, ana]")[0].users[1] == check("users: [ana]")[0].users[0] == User("ana", 47570, "/fsx/ana")


@pytest.mark.parametrize(
    "saved",
    [
        "ana,2001,/fsx/ana\nbo,2002\n",
        "\ufeffana,2001,/fsx/ana\r\n\r\nbo,2002",
        'name,uid,home\n# staff\n"ana", 2001 , /fsx/ana/ \n,,\nbo,2002,\n',
        "ana,2001\nbo,2002\nana,2001\n",
        "ana;2001;/fsx/ana\nbo\t2002\n",
    ],
)
def test_shared_users_as_people_save_it(tmp_path, saved):
    (tmp_path / "u.txt").write_bytes(saved.encode())
    assert check("users: u.txt", tmp_path)[0].users == (User("ana", 2001, "/fsx/ana"), User("bo", 2002, "/fsx/bo"))


def test_mistakes_in_shared_users_name_its_own_lines(tmp_path):
    (tmp_path / "u.txt").write_text("ana,2001\n\nbo,2001\ncy 2003\ndi,20o4\n")
    assert [Path(f.where).name for f in check("users: u.txt", tmp_path)[1]] == ["u.txt:3", "u.txt:4", "u.txt:5"]


def test_paths_start_from_the_files_folder(tmp_path):
    (tmp_path / "ana.pub").write_bytes(f"{KEY}\r\n".encode())
    (tmp_path / "h.sh").touch()
    (tmp_path / "c.yaml").write_text(BASE + f"hooks: [h.sh]\nusers: [{{name: a, public_keys: [ana.pub, {KEY}]}}]")
    cluster = load_cluster(tmp_path / "c.yaml")
    assert (cluster.hooks, cluster.users[0].public_keys) == ((Hook(tmp_path / "h.sh"),), (KEY,))


def test_python_values_are_checked_like_a_file():
    data = parse_document(BASE, "f").data
    assert parse_cluster({**data, "groups": tuple(data["groups"])}) == check("")[0]
    with pytest.raises(FindingsError, match=r"^fsx\.size_gib: error"):
        parse_cluster({**data, "fsx": {"size_gib": 1300}})


def test_no_wrong_shape_crashes_the_checks():
    draw, junk = random.Random(2), [None, [], {}, "", "x", -1, 1.5, True, [[]], [None], {"x": {}}]
    text = BASE + "users: [{name: a, public_keys: []}]\nfsx: {links: [{path: /a}]}\nhooks: []\ntags: {a: b}\n" + NETWORK
    text += LDAP + SECRET + ", allow_groups: {login: [a]}}\nlimits: {idle_minutes: 1}"
    for _ in range(80):
        data = place = parse_document(text, "f").data
        while True:
            key = draw.choice(list(place) if isinstance(place, dict) else range(len(place)))
            if not (isinstance(place[key], dict | list) and place[key]) or draw.random() < 0.3:
                break
            place = place[key]
        place[key] = draw.choice(junk)
        cluster, findings = check_data(data, Path())
        assert (cluster is None) == any(finding.level == "error" for finding in findings)


@pytest.mark.parametrize("content", ["just words", "- a\n"])
def test_a_file_that_is_no_mapping_is_refused(tmp_path, content):
    (tmp_path / "f").write_text(content)
    (finding,) = check_file(tmp_path / "f")[1]
    assert "the file must be keys with values" in finding.message


def test_subnets_fit_never_overlap_and_ignore_the_counts():
    draw, small = random.Random(3), check("")[0]
    large = replace(small, groups=(small.controller, replace(small.workers[0], type="ml.p5.48xlarge", count=100)))
    assert addresses_needed(large) - addresses_needed(small) == 3199
    for length in [*PREFIX_LENGTHS] * 5:
        vpc = IPv4Network((draw.getrandbits(32), length), strict=False)
        planned = {plan_subnets(replace(cluster, network=Network(str(vpc)))) for cluster in (small, large)}
        (subnets,) = ([IPv4Network(cidr) for cidr in plan] for plan in planned)
        assert all(subnet.subnet_of(vpc) and subnet.prefixlen <= 28 for subnet in subnets)
        assert not any(a.overlaps(b) for a, b in combinations(subnets, 2))
        assert subnets[1].num_addresses * 2 == vpc.num_addresses
    assert plan_subnets(small) == ("10.0.0.0/24", "10.0.128.0/17", "10.0.1.0/24")


def test_the_manual_has_every_key_and_only_valid_examples(tmp_path):
    Draft202012Validator.check_schema(cluster_schema())
    page = (Path(__file__).parents[2] / "docs" / "cluster-file.md").read_text()

    def keys(schema):
        for name, inner in schema.items():
            if isinstance(inner, dict):
                yield from inner if name == "properties" else ()
                yield from keys(inner)

    assert [key for key in keys(cluster_schema()) if not re.search(rf"`([\w.\[\]]+\.)?{key}`", page)] == []
    files = {
        "ana.pub": KEY,
        "shared_users.txt": "ana,2001",
        "ca.pem": "-----BEGIN CERTIFICATE-----",
        "apt.sh": "",
        "scratch.sh": "",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert len(examples) > 5
    for example in examples:
        data = parse_document(BASE, "f").data | parse_document(example, "f", cluster_schema()).data
        assert check_data(data, tmp_path)[1] == []
