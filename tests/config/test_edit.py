import pytest

from hyperpod.config.edit import with_count
from hyperpod.errors import HyperPodError


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("- name: w\n  count: 2    # why\n", "- name: w\n  count: 10   # why\n"),
        ("- name: w\r\n  count: 0 \r\n\r\n", "- name: w\r\n  count: 10 \r\n\r\n"),
        ("- {name: é, count: 2}\n- {name: w, x: é, count: 2}", "- {name: é, count: 2}\n- {name: w, x: é, count: 10}"),
        ("- {name: w, role: r, type: t}\n", "- {name: w, role: r, count: 10, type: t}\n"),
        ("-   type: t # c\n    role: r\n    name: w\n", "-   type: t # c\n    count: 10\n    role: r\n    name: w\n"),
        ("- name: w\n  role: r\n  type: t", "- name: w\n  role: r\n  type: t\n  count: 10"),
        (
            "- &a {name: a, role: r, type: t, count: 2}\n- <<: *a\n  name: w\n",
            "- &a {name: a, role: r, type: t, count: 2}\n- <<: *a\n  name: w\n  count: 10\n",
        ),
    ],
)
def test_only_the_count_changes(before, after):
    head = "\ufeff# count: 2\ngroups:\n"
    assert with_count(head + before, "f", "w", 10) == head + after


def test_a_count_that_another_group_inherits_is_left_alone():
    with pytest.raises(HyperPodError, match=r"f:2: .*shared with another group"):
        with_count("groups:\n- &w {name: w, role: r, type: t, count: 2}\n- {<<: *w, name: b}\n", "f", "w", 0)
