from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

from hyperpod.aws import logs
from hyperpod.aws.cluster import LiveCluster
from hyperpod.diagnosis.failure import explain_failure, judge

SCRIPTS = "Lifecycle scripts did not run successfully."


def ours(*lines):
    return [f"2027-01-02T04:41:{second:02}Z hyperpod-kit {line}" for second, line in enumerate(lines)]


FINE = [
    *ours("[mount] started", "[mount] done in 1 s", "[setup] done in 2 s"),
    "[SageMaker] The lifecycle scripts succeeded.",
]
HOOK = ours("[mount] started", "[mount] | noise", "[hook:x.sh] started", "[hook:x.sh] | E: no nvtop")
HOOK += ["2027-01-02T04:42:00Z hyperpod-kit [hook:x.sh] FAILED after 0.3 s: it exited with 100"]
MOUNT = ours("[mount] started", "[mount] FAILED after 60 s: no answer from 10.0.0.5")


class FakeLogs:
    """CloudWatch, with an empty page before each stream's events."""

    def __init__(self, streams, error=None):
        self.streams, self.error = streams, error

    def client(self, service):
        return self

    def get_paginator(self, operation):
        return self

    def paginate(self, filterPattern="", **_):
        self.phrase = filterPattern.strip('"')
        return [{key: self.search(key) for key in ("events", "logStreams")}]

    def search(self, key):
        if self.error:
            raise ClientError({"Error": {"Code": self.error}}, "DescribeLogStreams")
        if key == "events":
            found = (name for name, lines in self.streams.items() if self.phrase in "".join(lines))
            return [{"logStreamName": f"LifecycleConfig/{name}"} for name in found]
        names = (f"LifecycleConfig/{name}" for name in self.streams)
        return [{"logStreamName": name, "creationTime": number * 10**6} for number, name in enumerate(names)]

    def get_log_events(self, logStreamName, nextToken=None, **_):
        lines = self.streams[logStreamName.removeprefix("LifecycleConfig/")] if nextToken == "first" else []
        token = "last" if nextToken else "first"
        return {"events": [{"message": line} for line in lines], "nextBackwardToken": token}


def explained(streams, message=SCRIPTS, error=None, since=None):
    groups = [{"InstanceGroupName": "head", "SlurmConfig": {"NodeType": "Controller"}}, {"InstanceGroupName": "gpu"}]
    description = {"ClusterName": "ml", "ClusterArn": "arn/abc", "ClusterStatus": "Failed", "InstanceGroups": groups}
    return str(
        explain_failure(FakeLogs(streams, error), LiveCluster.parse(description | {"FailureMessage": message}), since)
    )


def test_one_failing_log_among_five_is_named_with_its_step_and_last_lines():
    text = explained({"head/i-0": FINE, "gpu/i-1": FINE, "gpu/i-2": HOOK, "gpu/i-3": FINE[:1], "gpu/i-4": FINE})
    assert "On gpu (i-2), step hook:x.sh failed: it exited with 100\n  | E: no nvtop\n  fix: correct x.sh" in text
    assert "i-3" not in text


def test_one_failure_among_a_thousand_is_found_without_reading_the_rest(monkeypatch):
    read, read_stream = [], logs.read_stream
    monkeypatch.setattr(logs, "read_stream", lambda *given: read.append(given[1].instance_id) or read_stream(*given))
    assert "On gpu (i-7), step mount" in explained({f"gpu/i-{n}": MOUNT if n == 7 else FINE for n in range(1000)})
    assert read == ["i-7"]


def test_the_controller_comes_first_and_like_failures_are_shown_once():
    text = explained({"head/i-0": HOOK, "gpu/i-1": MOUNT, "gpu/i-2": MOUNT})
    assert text.index("On head (i-0)") < text.index("On gpu (i-2) and at least 1 more, step mount failed")


def test_a_time_out_names_the_step_that_never_ended():
    assert "step mount never finished" in explained({"head/i-0": FINE, "gpu/i-1": FINE[:1]})


def test_an_earlier_updates_failure_is_left_out():
    text = explained({"gpu/i-1": HOOK, "gpu/i-2": MOUNT}, since=datetime.fromtimestamp(900, UTC))
    assert "i-1" not in text
    assert "i-2" in text


def test_no_logs_is_said_with_what_it_points_to():
    text = explained({}, error="ResourceNotFoundException")
    assert "There are no set-up logs" in text
    assert "execution role" in text


def test_logs_that_may_not_be_read_are_not_called_absent():
    text = explained({}, error="AccessDeniedException")
    assert "could not be read" in text
    assert "no set-up logs" not in text


def test_a_denied_call_on_a_node_is_blamed_on_the_role():
    denied = ours("[ldap] started", "[ldap] FAILED after 1 s: AccessDeniedException: secretsmanager:GetSecretValue")
    assert "give the execution role the permission" in explained({"gpu/i-1": denied})


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("We currently do not have sufficient capacity to launch new ml.p5.48xlarge instances.", "training_plan"),
        ("The account-level service limit 'ml.p5.48xlarge for cluster usage' is 0 Instances", "Service Quotas"),
        ("EFA health checks did not run successfully.", "from itself and to itself"),
        ("Unable to retrieve subnets. Please ensure that the execution role allows", "docs/permissions.md"),
        ("No subnets in the capacity AZ", "set `zone`"),
    ],
)
def test_each_known_cause_gets_its_fix(message, advice):
    text = explained({}, message)
    assert message in text
    assert advice in text


def test_lines_that_arrive_twice_change_nothing():
    assert judge(HOOK + HOOK) == judge(line for line in HOOK for _ in range(2)) == judge(HOOK)


def test_someone_elses_script_is_shown_by_its_last_lines():
    verdict = judge([*map(str, range(100)), "[SageMaker] The lifecycle scripts failed."])
    assert (verdict.state, verdict.step, verdict.last_lines[-1]) == ("failed", "", "99")


def test_following_prints_each_event_once_even_one_that_comes_late():
    def event(number):
        return {
            "logStreamName": "LifecycleConfig/gpu/i-1",
            "eventId": number,
            "timestamp": number,
            "message": f"{number}",
        }

    rounds = iter([[event(5)], [], [event(3), event(5), event(6)]])
    pages = SimpleNamespace(paginate=lambda **_: [{"events": next(rounds)}])
    aws = SimpleNamespace(client=lambda _: SimpleNamespace(get_paginator=lambda _: pages))
    following = logs.follow(aws, "group", pause=lambda _: None)
    assert [next(following)[1] for _ in range(3)] == ["5", "3", "6"]
