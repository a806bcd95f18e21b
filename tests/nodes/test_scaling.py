import pytest

from hyperpod.errors import UsageError
from hyperpod.nodes import scaling
from hyperpod.target import Target

ROLES = {"head": "controller", "door": "login", "a": "worker", "b": "worker"}
RECORD = "v1 idle a=4 b=2"


@pytest.fixture
def paused(monkeypatch):
    counts = {name: int(role != "worker") for name, role in ROLES.items()}
    monkeypatch.setattr(scaling, "_live", lambda _: scaling.Current("arn", counts, ROLES, RECORD))
    return Target("c", "us-west-2")


@pytest.mark.parametrize(
    ("group", "count", "changes", "pause"),
    [
        ("a", 1, {"a": (0, 1), "b": (0, 2)}, None),
        ("a", 0, {}, "v1 asked b=2"),
        ("door", 2, {"door": (1, 2)}, RECORD),
    ],
)
def test_only_waking_a_worker_group_ends_a_pause(paused, group, count, changes, pause):
    plan = scaling.plan_scale(paused, group, count)
    assert (plan.changes, plan.pause) == (changes, pause)


def test_a_second_pause_keeps_the_counts_to_resume_to(paused):
    assert scaling.plan_pause(paused).pause == RECORD
    assert scaling.plan_resume(paused).larger == {"a": 4, "b": 2}


@pytest.mark.parametrize(("group", "says"), [("head", "is the controller"), ("dor", "did you mean 'door'")])
def test_a_group_that_cannot_scale_is_wrong_usage(paused, group, says):
    with pytest.raises(UsageError, match=says):
        scaling.plan_scale(paused, group, 0)
