import contextlib
import itertools
from unittest.mock import Mock

import pytest

from hyperpod.errors import HyperPodError
from hyperpod.waiting import is_a, polls, retry, ticks


def test_ticks_look_once_more_at_the_deadline_and_are_never_a_tenth_late(clock):
    seen = list(ticks(100))
    assert (seen[0], seen[-1]) == (0, pytest.approx(100))
    assert all(after - before <= max(before / 10, 0.2) + 1e-9 for before, after in itertools.pairwise(seen))
    assert list(ticks(0)) == [0]


def test_polls_say_what_was_waited_for(clock):
    with pytest.raises(HyperPodError, match="gave up waiting for FSx after 10 minutes"):
        list(polls(600, "FSx"))


@pytest.mark.parametrize(
    ("failures", "raised", "slept"), [([OSError] * 2, None, 3), ([OSError] * 3, OSError, 3), ([KeyError], KeyError, 0)]
)
def test_only_a_passing_failure_is_tried_again(clock, failures, raised, slept):
    flaky = Mock(side_effect=[*failures, "done"])
    with pytest.raises(raised) if raised else contextlib.nullcontext():
        assert retry(flaky, (1, 2), is_a(OSError)) == "done"
    assert clock.now == slept
