"""Teardown's decisions, over a model of AWS and of the controller. `tests/e2e/stack` runs them for real."""

from itertools import product
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

from hyperpod import names
from hyperpod.deployment import teardown
from hyperpod.deployment.teardown import Permits, make_deletable
from hyperpod.errors import HyperPodError, UsageError, quiet
from hyperpod.portable.slurm import SlurmError, SlurmJob

TRAINING = SlurmJob("7", "train", "ana", "RUNNING")


class World:
    """Stands for the deployment, and lists in `done` what was done to it."""

    name, target, bucket = "c", None, SimpleNamespace(name="bucket")

    def __init__(self, live, statuses=("InService",), record=None, jobs=(), own_fsx=True, failing=(), node="Failure"):
        self.live, self.statuses, self.jobs, self.own_fsx, self.node = live, list(statuses), jobs, own_fsx, node
        self.record, self.failing, self.done = {"arn": "ready"} if record is None else dict(record), failing, []
        self.aws = self.slurm = self.slurm_as_root = self
        self.refusals = []

    def do(self, action):
        if action in self.failing:
            raise HyperPodError(f"cannot {action}")
        self.done.append(action)

    def cluster(self):
        status = self.statuses.pop(0) if len(self.statuses) > 1 else self.statuses[0]
        return status and self.live([], ClusterStatus=status)

    def find(self, kind):
        return [SimpleNamespace(state="available")] * self.own_fsx

    def client(self, service):
        return self

    def delete_cluster(self, ClusterName):
        if self.refusals:
            raise ClientError({"Error": {"Code": self.refusals.pop(), "Message": "no"}}, "DeleteCluster")
        self.do("delete")
        self.statuses = ["Deleting"]

    def active(self):
        if self.jobs is None:
            raise SlurmError("slurmctld does not answer")
        return self.jobs

    def cancel(self, ids):
        self.do("cancel")
        self.jobs = [job for job in self.jobs if job.id not in ids]

    def tear_down(self, cancel=False, discard=False):
        make_deletable(self, quiet, Permits(cancel, self.confirm if discard else None))
        return self.done

    def confirm(self, losses):
        self.losses = losses
        self.do("confirm")


@pytest.fixture
def world(monkeypatch, live, clock):
    def make(**facts):
        w = World(live, **facts)
        nodes = [SimpleNamespace(group="gpu", role="worker")]
        for name, stand_in in {
            "read_record": lambda _: dict(w.record),
            "write_record": lambda _, record: setattr(w, "record", record),
            "controller": lambda _: w,
            "look_up": lambda _: SimpleNamespace(nodes=nodes),
            "list_nodes": lambda *_: [{"InstanceStatus": {"Status": w.node}}],
            "live_links": lambda _: [],
            "capacity": SimpleNamespace(set_counts=lambda *_: w.do("release"), wait_until_settled=lambda *_: None),
            "control": SimpleNamespace(save=lambda *_: w.do("save"), unsaved=lambda *_: w.do("list") or {}),
            "wait_for_exports": lambda *_: w.do("export"),
            "still_billing": lambda *_: "It still bills.",
            "_expire_logs": lambda *_: None,
        }.items():
            monkeypatch.setattr(teardown, name, stand_in)
        return w

    return make


def test_whatever_the_state_no_teardown_goes_on_over_work_that_was_neither_saved_nor_given_up(world):
    statuses = ["InService", "Creating", "Failed", "Deleting", None]
    records = [{}, {"arn": "requested"}, {"arn": "ready"}, {"earlier": "ready"}]
    failures = [(), ("save",), ("release",), ("list",), ("confirm",), ("delete",)]
    ended = 0
    for status, record, jobs, failing, cancel, discard in product(
        statuses, records, [(), [TRAINING], None], failures, [False, True], [False, True]
    ):
        w = world(statuses=[status], record=record, jobs=jobs, failing=failing)
        case = (status, record, jobs, failing, cancel, discard)
        holds_work = status == "InService" or "ready" in record.values()
        try:
            w.tear_down(cancel, discard)
        except HyperPodError as error:
            said = error.message
            assert "It still bills." in said, case
            assert "ready" not in record.values() or "ready" in w.record.values() or "confirm" in w.done, case
            assert not (discard and cancel) or failing in (("confirm",), ("delete",)), case  # the bill can always end
        else:
            ended += 1
            assert w.statuses[0] in ("Deleting", None), case
            assert not holds_work or {"save", "confirm"} & set(w.done), case
            assert not w.record, case
        assert cancel or "cancel" not in w.done, case
    assert ended > 500


def test_workers_are_released_before_the_save_and_the_cluster_is_deleted_after_it(world):
    assert world().tear_down() == ["release", "save", "delete"]
    assert world(failing=["release"]).tear_down() == ["save", "delete"]
    assert world(jobs=[TRAINING]).tear_down(cancel=True) == ["cancel", "release", "save", "delete"]
    assert world(own_fsx=False).tear_down() == ["export", "delete"]


@pytest.mark.parametrize("discard", [False, True])
def test_a_running_job_stops_teardown_before_anything_changes(world, discard):
    w = world(jobs=[TRAINING])
    with pytest.raises(HyperPodError, match=r"7 train \(ana\)") as refusal:
        w.tear_down(discard=discard)
    assert (w.done, refusal.value.fix) == ([], "wait for them, or run `hp down --cancel-jobs`")


def test_waiting_jobs_and_our_own_do_not_stop_it(world):
    jobs = [TRAINING._replace(state="PENDING"), TRAINING._replace(name=names.READINESS_JOB)]
    assert "delete" in world(jobs=jobs).tear_down()


def test_a_silent_slurm_is_not_taken_for_an_empty_queue(world):
    with pytest.raises(HyperPodError, match="cannot tell whether jobs are running"):
        world(jobs=None).tear_down()
    assert world(jobs=None).tear_down(cancel=True) == ["release", "save", "delete"]


def test_a_failed_cluster_is_saved_only_if_it_may_have_been_used(world):
    never_up = {"statuses": ["Failed"], "record": {"arn": "requested"}}
    assert world(**never_up).tear_down() == ["delete"]
    assert "save" in world(**never_up, node="Running").tear_down()
    assert "save" in world(statuses=["Failed"]).tear_down()


def test_a_changing_cluster_is_waited_for_and_saved_again_if_aws_puts_off_the_delete(world):
    w = world(statuses=["Updating", "RollingBack", "InService"])
    w.refusals = ["ConflictException"]
    assert w.tear_down() == ["release", "save", "release", "save", "delete"]


def test_a_refused_delete_leaves_the_cluster_on_record_as_unsaved(world):
    w = world()
    w.refusals = ["AccessDeniedException"]
    with pytest.raises(HyperPodError, match="FSx is kept"):
        w.tear_down()
    assert w.record == {"arn": "ready"}


def test_losses_that_cannot_be_listed_are_called_everything(world):
    w = world(failing=["list"])
    w.tear_down(discard=True)
    assert w.losses == ["everything on FSx that is not in S3; it cannot be listed, because cannot list"]


def test_a_no_to_the_losses_is_passed_on_as_it_is(world):
    def decline(losses):
        raise UsageError("not confirmed")

    w = world()
    with pytest.raises(UsageError):
        make_deletable(w, quiet, Permits(confirm_loss=decline))
    assert (w.done, w.record) == (["list"], {"arn": "ready"})
