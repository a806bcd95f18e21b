import pytest

from hyperpod.access.forward import parse_ports
from hyperpod.access.proxy import selector_of
from hyperpod.access.roster import NoSuchNode
from hyperpod.errors import UsageError


@pytest.mark.parametrize(
    ("selector", "instance"),
    [
        (None, "e"),
        ("controller", "d"),
        ("login", "e"),
        ("gpu", "a"),  # the first that runs, and never one of gpu-2
        ("gpu/1", "b"),  # 9 comes before 10
        ("gpu/2", "a"),
        ("gpu-2", "c"),
        ("ip-10-0-0-1", "c"),
        ("10.0.0.10", "a"),
        ("ip-10-0-0-2.us-west-2.compute.internal", "d"),
        ("i-0000000b", "b"),
    ],
)
def test_a_name_finds_its_node(make_roster, selector, instance):
    assert make_roster().one(selector).instance_id == f"i-0000000{instance}"


@pytest.mark.parametrize("login", [None, "Pending", "Failure"])
def test_the_controller_stands_in_for_a_login_node(make_roster, login):
    assert make_roster(login=login).one(None).role == "controller"


@pytest.mark.parametrize(
    ("selector", "message"),
    [("gp", "no node or group 'gp'"), ("", "no node or group"), ("gpu/3", "gpu has 2"), ("paused", "has none")],
)
def test_an_unknown_name_is_refused(make_roster, selector, message):
    with pytest.raises(NoSuchNode, match=message):
        make_roster().one(selector)


@pytest.mark.parametrize(
    ("host", "selector"), [("ml", None), ("ml.us-east-1", None), ("ml_gpu-2", "gpu-2"), ("ml_gpu_2", "gpu/2")]
)
def test_an_ssh_host_names_a_node(host, selector):
    assert selector_of(host) == selector


@pytest.mark.parametrize("text", ["", "0", "http", "65536", "1:2:3", "0.0.0.0:80", "80:"])
def test_a_bad_port_is_refused(text):
    with pytest.raises(UsageError):
        parse_ports(text)
