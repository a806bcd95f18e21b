import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperpod.access import proxy, sshconfig
from hyperpod.access.lookup import remember, sightings
from hyperpod.access.sshconfig import forget, plan_entry, user_config, with_include, write_entry
from hyperpod.errors import HyperPodError
from hyperpod.target import Target

OWN = b"# caf\xe9\r\nHost work\r\n  User me  \r\n\r\nHost *\r\n  StrictHostKeyChecking no"


@pytest.fixture
def add(monkeypatch, make_roster):
    def add_cluster(name, region="us-west-2", account="111111111111"):
        target = Target(name, region)
        target.aws.identity = {"Account": account}
        monkeypatch.setattr(sshconfig, "look_up", lambda _: remember(target, make_roster(name, region, account)))
        entry = plan_entry(target)
        write_entry(entry)
        return target, entry.hosts[0]

    return add_cluster


def resolved(host):
    """The settings that ssh itself arrives at."""
    output = subprocess.check_output(["ssh", "-F", user_config(), "-TG", host], text=True)
    return dict(line.split(" ", 1) for line in output.splitlines())


def test_similar_names_and_one_name_in_two_places_never_collide(add):
    places = [("ml-2", "us-west-2", "1" * 12), ("ml", "us-west-2", "1" * 12), ("ml", "eu-west-1", "1" * 12)]
    places.append(("ml", "eu-west-1", "2" * 12))
    added = [add(*place) for place in places]
    assert [alias for _, alias in added] == ["ml-2", "ml", "ml.eu-west-1", f"ml.eu-west-1.{'2' * 12}"]
    assert add(*places[2])[1] == "ml.eu-west-1"
    for place, (_, alias) in zip(places, added, strict=True):
        assert " ".join(place) in resolved(f"{alias}_gpu_2")["proxycommand"]
    assert "proxycommand" not in resolved("ml.example.com")

    forget(added[1][0])
    assert "proxycommand" not in resolved("ml")
    assert "proxycommand" in resolved("ml-2").keys() & resolved("ml.eu-west-1").keys()
    assert [seen.region for seen in sightings("ml")] == ["eu-west-1"]


def test_the_users_file_gains_one_line_and_gets_its_bytes_back(add, tmp_path):
    real = tmp_path / "dotfiles"
    real.write_bytes(OWN)
    real.chmod(0o640)
    user_config().parent.mkdir()
    user_config().symlink_to(real)
    add("work")
    target, alias = add("work")
    assert alias == "work.us-west-2"
    assert real.read_bytes().partition(b"\n")[2] == OWN
    assert resolved(alias)["stricthostkeychecking"] == "true"
    assert resolved("work")["user"] == "me"
    forget(target)
    assert (real.read_bytes(), real.stat().st_mode & 0o777, user_config().is_symlink()) == (OWN, 0o640, True)


@given(st.binary(max_size=60))
def test_adding_the_line_is_undone_exactly(config):
    added = with_include(config, b"Include x", include=True)
    assert with_include(added, b"Include x", include=True) == added
    assert with_include(added, b"Include x", include=False) == config


def test_a_host_refuses_a_cluster_of_its_name_in_another_account(add):
    add("ml", account="222222222222")
    with pytest.raises(HyperPodError, match="in account 111111111111, but your credentials are for account 2222"):
        proxy.serve("ml", "us-west-2", "111111111111", "", "", "ml", "ubuntu")
