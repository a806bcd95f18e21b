import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from hyperpod.errors import HyperPodError
from hyperpod.lifecycle_scripts import idle
from hyperpod.lifecycle_scripts.aws import AwsError
from hyperpod.lifecycle_scripts.settings import Settings
from hyperpod.portable.slurm import FIELD, ROW, Slurm

GROUPS = {"empty": "worker", "gpus": "worker"}
SETTINGS = Settings(*[None] * len(Settings._fields))._replace(idle_minutes=3, groups=GROUPS, source="s3://b/src")
OUR_LOOK = "?  sshd: /usr/sbin/sshd -D [listener]\n?  sshd: ubuntu [priv]\n?  sshd: ubuntu@notty\ntty1 agetty\n"


class Controller:
    """Slurm, one worker and AWS, as the idle check sees them."""

    def __init__(self):
        self.now, self.queue, self.ps, self.node = 1000, "", OUR_LOOK, "idle|none"
        self.status, self.count, self.tags = "InService", 1, {}
        self.on_drain = self.on_update = lambda: None

    def run(self, argv, timeout=None):
        if "State=DRAIN" in argv:
            self.node = f"drained|{idle.DRAIN_REASON}"
            self.on_drain()
        elif "State=RESUME" in argv:
            self.node = "idle|none"
        state, reason = self.node.split("|")
        answer = {"runuser": self.ps, "sinfo": f"ip-10-0-0-2|dev|up|infinite|{state}|1|1|(null)|{reason}\n"}.get(
            argv[0], ""
        )
        if argv[0] == "squeue":
            jobs = (line.split("|") for line in (self.queue or "").split())
            rows = (FIELD.join(["7", "ana", state, "", "", "0", "", "", end, "", "x"]) + ROW for state, end in jobs)
            answer = self.queue and "".join(rows)
        if answer is None:
            raise HyperPodError("no answer")
        return answer

    def call(self, service, operation, request):
        if operation == "UpdateCluster":
            self.on_update()
            self.count = request["InstanceGroups"][0]["InstanceCount"]
        elif operation in ("AddTags", "DeleteTags"):
            self.tags = {tag["Key"]: tag["Value"] for tag in request.get("Tags", ())}
        elif operation == "ListTags" and "NextToken" not in request:
            return {"Tags": [], "NextToken": "more"}
        groups = [{"InstanceGroupName": "gpus", "TargetCount": self.count}]
        tags = [{"Key": key, "Value": value} for key, value in self.tags.items()]
        return {"ClusterArn": "arn", "ClusterStatus": self.status, "InstanceGroups": groups, "Tags": tags}

    def s3(self, *request):
        assert request == ("GET", "b", "src/node_settings.json")
        return SimpleNamespace(body=json.dumps({"groups": GROUPS}))

    def minutes(self, number, settings=SETTINGS):
        for _ in range(number):
            self.now += 60
            idle.check(settings, self)

    @property
    def untouched(self):
        return (self.count, self.tags) == (1, {}) and idle.DRAIN_REASON not in self.node


def write_resources(instance):
    groups = [{"Name": "gpus", "Instances": [{"InstanceId": instance, "CustomerIpAddress": "10.0.0.2"}]}]
    groups.append({"Name": "empty", "Instances": None})
    Path(os.environ["SAGEMAKER_RESOURCE_CONFIG_PATH"]).write_text(
        json.dumps({"ClusterConfig": {"ClusterArn": "arn"}, "InstanceGroups": groups})
    )


@pytest.fixture
def controller(tmp_path, monkeypatch):
    """One minute before it would pause."""
    fake = Controller()
    monkeypatch.setattr(idle, "run", fake.run)
    monkeypatch.setattr(idle, "time", SimpleNamespace(time=lambda: fake.now))
    monkeypatch.setattr(idle, "WATCH", tmp_path / "idle.json")
    monkeypatch.setattr(idle, "slurm", Slurm(fake.run))
    monkeypatch.setenv("SAGEMAKER_RESOURCE_CONFIG_PATH", str(tmp_path / "resources.json"))
    write_resources("i-1")
    fake.minutes(3)
    assert fake.untouched
    return fake


def test_an_empty_queue_past_the_limit_pauses(controller):
    controller.minutes(1)
    assert (controller.count, controller.tags) == (0, {idle.PAUSED_TAG: "v1 idle gpus=1"})


@pytest.mark.parametrize(
    "change",
    [
        {"queue": "PENDING|N/A\n"},
        {"queue": "COMPLETED|900\nRUNNING|99999\n"},
        {"queue": "A_NEW_STATE|1\n"},
        {"queue": "COMPLETED|1230\n"},
        {"ps": OUR_LOOK + "?  sshd: ana@notty\n"},
        {"ps": OUR_LOOK + "pts/0 -bash\n"},
        {"node": "maint|none"},
        {"node": "idle$|none"},
        {"status": "Updating"},
        {"now": 2000},
    ],
    ids=str,
)
def test_any_sign_of_use_starts_the_clock_again(controller, change):
    vars(controller).update(change)
    controller.minutes(1)
    vars(controller).update(queue="", ps=OUR_LOOK, node="idle|none", status="InService")
    controller.minutes(2)
    assert controller.untouched


def test_a_group_that_is_newer_than_the_controller_is_paused_too(controller):
    controller.minutes(1, SETTINGS._replace(groups={"empty": "worker"}))
    assert controller.count == 0


def test_new_nodes_get_the_whole_time(controller):
    write_resources("i-2")
    controller.minutes(3)
    assert controller.untouched


@pytest.mark.parametrize("silent", ["queue", "ps"])
def test_what_cannot_be_read_counts_as_busy(controller, silent):
    setattr(controller, silent, None)
    with pytest.raises(HyperPodError):
        controller.minutes(1)
    vars(controller).update(queue="", ps=OUR_LOOK)
    controller.minutes(3)
    assert controller.untouched


def test_a_dead_worker_does_not_keep_the_rest_billing(controller):
    controller.ps, controller.node = None, "down*|Not responding"
    controller.minutes(1)
    assert controller.count == 0


def test_a_job_that_arrives_during_the_drain_gets_its_nodes_back(controller):
    controller.on_drain = lambda: setattr(controller, "queue", "PENDING|N/A\n")
    controller.minutes(1)
    assert controller.untouched


def test_a_refused_update_leaves_no_drain_and_no_record(controller):
    def refuse():
        raise AwsError("denied")

    controller.on_update = refuse
    with pytest.raises(AwsError):
        controller.minutes(1)
    assert controller.untouched
