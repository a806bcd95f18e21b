import re
from pathlib import Path

import pytest

from hyperpod.sandbox.cloud.calls import Call
from hyperpod.sandbox.cloud.faults import SWITCHES, Faults

CALL = Call("POST", "/", {}, b"", caller="mine", operation="DescribeCluster")


@pytest.fixture
def faults():
    return Faults(lambda call: [call.caller])


def test_a_scoped_switch_reaches_only_its_scope_and_hides_the_general_one(faults):
    faults.set({"boot_nodes": 2})
    faults.set({"scope": "mine", "boot_nodes": 0})
    assert [faults.get("boot_nodes", about) for about in (CALL, "mine", "other")] == [0, 0, 2]
    faults.set({"scope": "mine", "reset": True})
    assert faults.get("boot_nodes", CALL) == 2


@pytest.mark.parametrize(("amount", "pattern"), [(3, "xxx....."), (0.25, "...x...x"), (0, "........")])
def test_a_counted_fault_strikes_a_number_or_a_share_of_calls(faults, amount, pattern):
    faults.set({"throttle": {"Describe*": amount}})
    assert "".join("x" if faults.strikes("throttle", CALL) else "." for _ in pattern) == pattern


@pytest.mark.parametrize(
    "switches",
    [[], {"hodl": []}, {"hold": "CreateCluster"}, {"hold": [1]}, {"slow": {"x": "long"}}, {"fail_create": "bad luck"}],
)
def test_a_mistyped_switch_is_refused(faults, switches):
    with pytest.raises(ValueError, match=r"switch|takes|one of"):
        faults.set(switches)


def test_the_manual_lists_every_switch():
    manual = (Path(__file__).parents[3] / "docs" / "faults.md").read_text()
    assert set(SWITCHES) <= set(re.findall(r"`(\w+)`", manual))
