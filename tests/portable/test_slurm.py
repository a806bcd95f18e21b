import pytest

from hyperpod.jobs.job import JobStatus
from hyperpod.onnode.jobs import states
from hyperpod.portable.slurm import (
    FIELD,
    ROW,
    SlurmJob,
    SlurmNode,
    parse_duration,
    parse_history,
    parse_nodes,
    parse_partitions,
    parse_queue,
)


def test_a_node_in_two_partitions_is_listed_once():
    output = (
        "n[1-2]|dev*|up|infinite|idle|48|380000|gpu:a100:8(S:0-1)|none\n"
        "n3|dev*|up|infinite|down*|4|8000|(null)|Not responding | since noon\n"
        "n[1-2]|ml.p4d.24xlarge|up|1:00:00|idle|48|380000|gpu:a100:8(S:0-1)|none\n"
        "|paused|up|infinite|n/a|0|0|(null)|none\n"
    )
    first, _, last = parse_nodes(output)
    assert parse_partitions(output) == {"dev*": ("up", None), "ml.p4d.24xlarge": ("up", 3600), "paused": ("up", None)}
    assert first == SlurmNode("n1", "idle", ("dev", "ml.p4d.24xlarge"), 48, 380000, 8, "a100", "")
    assert last == SlurmNode("n3", "down", ("dev",), 4, 8000, 0, "", "Not responding | since noon", False)
    assert (first.usable, last.usable) == (True, False)


def queued(row):
    """From id|user|state|nodes|time|exit code|reason|name."""
    *fields, name = row.split("|", 7)
    return parse_queue(FIELD.join([*fields, "UNLIMITED", "N/A", "/a|b\n.sh", name]) + ROW + "\n")


def test_a_name_or_command_may_hold_a_bar_or_a_line_break():
    (job,) = queued("7|ana|RUNNING|n[1-2]|0:03|0|None|a|b\nmore")
    assert job == SlurmJob("7", "a|b\nmore", "ana", "RUNNING", "", "n[1-2]", 3, command="/a|b\n.sh")
    assert job.hosts == ["n1", "n2"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("5", 300), ("1:05", 65), ("2:00:01", 7201), ("1-2", 93600), ("1-0:30", 88200), ("INVALID", None)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


def status(tasks):
    return JobStatus(**states.summarize("7", tasks), folder=None, log=None)


@pytest.mark.parametrize(
    ("row", "exit_status", "words"),
    [
        ("7|u|FAILED|n1|0:03|768|NonZeroExitCode|x", 3, "failed with exit status 3"),
        ("7|u|FAILED|n1|0:03|3:0|NonZeroExitCode|x", 3, "failed with exit status 3"),
        ("7|u|FAILED|n1|0:03|9|None|x", 137, "failed with exit status 137"),
        ("7|u|TIMEOUT|n1|1:03|0|TimeLimit|x", 124, "timed out"),
        ("7|u|CANCELLED||0:00|0|None|x", 143, "was cancelled"),
        ("7|u|NODE_FAIL|n1|0:03|0|NodeDown|x", 1, "died with its node"),
        ("7|u|COMPLETING|n1|0:03|0|None|x", None, "is completing on n1"),
        ("7|u|PENDING||0:00|0|Resources|x", None, "is pending: waiting for free nodes"),
        (
            "7|u|PENDING||0:00|0|ReqNodeNotAvail, UnavailableNodes:n1|x",
            None,
            "is pending: its nodes are down or reserved",
        ),
    ],
)
def test_only_a_completed_job_has_status_zero_and_each_state_has_words(row, exit_status, words):
    found = status(queued(row))
    assert (found.exit_status, str(found)) == (exit_status, f"job 7 (x) {words}")


def test_an_array_ends_with_its_last_task_and_fails_if_any_did():
    early = parse_history("7_0|u|FAILED|n1|00:00:03|2:0|x\n7_1|u|COMPLETED|n1|00:00:03|0:0|x\n")
    waiting = status(early + queued("7_[2-4%2]|u|PENDING||0:00|0|JobArrayTaskLimit|x"))
    assert (waiting.ended, waiting.tasks) == (False, {"FAILED": 1, "COMPLETED": 1, "PENDING": 3})
    assert status(early + parse_history("7_[2-4%2]|u|CANCELLED by 1000|None assigned|00:00:00|0:0|x")).exit_status == 2
