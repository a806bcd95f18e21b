"""Scale, pause and resume: a plan is worked out and checked first, then carried out."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hyperpod.access.lookup import look_up
from hyperpod.aws.cluster import cluster_tags, find_cluster, require_cluster
from hyperpod.config.edit import with_count
from hyperpod.config.load import check_text
from hyperpod.config.model import Group
from hyperpod.errors import HyperPodError, Say, UsageError, refuse_errors
from hyperpod.files import write_file
from hyperpod.lifecycle_scripts.resize import pause_record, recorded_counts
from hyperpod.names import PAUSED_TAG
from hyperpod.nodes import capacity
from hyperpod.nodes.capacity import undrain
from hyperpod.preflight.checks import preflight
from hyperpod.target import Target
from hyperpod.wording import suggestion


class Current(NamedTuple):
    arn: str
    counts: dict[str, int]
    roles: Mapping[str, str]
    pause: str | None  # the record of a pause

    @property
    def workers(self) -> list[str]:
        return [name for name, role in self.roles.items() if role == "worker"]


@dataclass(frozen=True)
class Resize:
    live: Current | None  # None when only the file changes
    counts: Mapping[str, int] = field(default_factory=dict)
    pause: str | None = None  # the record that the cluster is to carry afterwards
    edit: tuple[str, int] | None = None  # a group's new count in the cluster file
    notes: tuple[object, ...] = ()

    @property
    def changes(self) -> dict[str, tuple[int, int]]:
        before = self.live.counts if self.live else {}
        return {name: (before[name], count) for name, count in self.counts.items() if before[name] != count}

    @property
    def smaller(self) -> dict[str, int]:
        return {name: new for name, (old, new) in self.changes.items() if new < old}

    @property
    def larger(self) -> dict[str, int]:
        return {name: new for name, (old, new) in self.changes.items() if new > old}


def plan_scale(target: Target, group: str, count: int) -> Resize:
    config, edit = target.config, None
    if config:
        _check_group(group, {known.name: known.role for known in config.groups}, count)
        edit = (group, count)
        _edited_file(target, *edit)
        cluster = find_cluster(target.aws, target.name)
        if cluster is None or group not in cluster.counts:
            return Resize(None, edit=edit, notes=(f"{group} is not deployed, so only the file changes; run `hp up`.",))
    live = _live(target)
    _check_group(group, live.roles, count)
    counts, pause = {group: count}, live.pause
    if pause is not None and group in live.workers:
        resumed = _before_pause(target, live) | counts
        # The next `up` would wake the other groups once the pause is over, so they wake now, in plain sight.
        counts, pause = (resumed, None) if count else (counts, pause_record("asked", resumed))
    notes = () if config else ("If a cluster file describes this cluster, its next `up` sets the count back.",)
    return _within_limits(target, Resize(live, counts, pause, edit, notes))


def plan_pause(target: Target) -> Resize:
    live = _live(target)
    running = {name: live.counts[name] for name in live.workers if live.counts[name]}
    earlier = recorded_counts(live.pause or "", live.workers)
    record = live.pause if live.pause is not None and not running else pause_record("asked", earlier | running)
    return Resize(live, dict.fromkeys(live.workers, 0), record)


def plan_resume(target: Target) -> Resize:
    live = _live(target)
    if live.pause is None:
        return Resize(live, notes=(f"{target.name} is not paused.",))
    counts = {name: max(count, live.counts[name]) for name, count in _before_pause(target, live).items()}
    notes = () if any(counts.values()) else ("No group has a count to go back to; use `hp scale GROUP N`.",)
    return _within_limits(target, Resize(live, counts, notes=notes))


def carry_out(target: Target, plan: Resize, say: Say, force: bool = False) -> None:
    """The file and the record of a pause change before any wait, so that Ctrl-C leaves them true."""
    live, before = plan.live, None
    if plan.edit and target.config:  # in this order: a mistake in the file must not stop a pause
        before = next((group.name, group.count) for group in target.config.groups if group.name == plan.edit[0])
        _write_count(target, *plan.edit)
    if live is None:
        return
    try:
        _record_pause(target, live.arn, live.pause, plan.pause)
        if plan.smaller:
            capacity.release_idle_nodes(target, plan.smaller, say, force)
        if plan.larger:
            capacity.set_counts(target, plan.larger)
            capacity.wait_until_settled(target, plan.larger, say)
    except Exception:
        # Only what AWS has plainly not done is taken back: a lost connection proves nothing.
        if require_cluster(target.aws, target.name, fresh=True).counts == live.counts:
            _record_pause(target, live.arn, plan.pause, live.pause)
            if before:
                _write_count(target, *before)
        raise
    if plan.counts:
        with suppress(HyperPodError):  # a change that was killed halfway may have left nodes drained
            undrain(target, look_up(target).nodes)


def _live(target: Target) -> Current:
    cluster = require_cluster(target.aws, target.name)
    if (status := cluster.status) != "InService":
        raise HyperPodError(f"cluster {target.name} is {status}", "try again when `hp status` shows InService")
    roles = look_up(target).roles
    if "controller" not in roles.values():
        raise HyperPodError(f"cannot tell which groups of {target.name} are workers", "see `hp doctor`")
    return Current(cluster.arn, cluster.counts, roles, cluster_tags(target.aws, cluster.arn).get(PAUSED_TAG))


def _check_group(group: str, roles: Mapping[str, str], count: int) -> None:
    if group not in roles:
        raise UsageError(f"there is no group {group!r}", suggestion(group, roles, f"choose from {', '.join(roles)}"))
    if roles[group] == "controller":
        raise UsageError(f"{group} is the controller, which cannot scale to {count}", "see `hp pause` and `hp down`")


def _before_pause(target: Target, live: Current) -> dict[str, int]:
    """The file knows best, since `up` goes by it; the record serves where there is no file."""
    written = {group.name: group.count for group in target.config.workers} if target.config else {}
    counts = recorded_counts(live.pause or "", live.workers) | written
    return {name: counts[name] for name in live.workers if name in counts}


def _within_limits(target: Target, plan: Resize) -> Resize:
    """Only growth is checked: making a cluster cheaper is never refused for its cost."""
    if not (plan.larger and plan.live and target.config):
        return plan
    counts = plan.live.counts | dict(plan.counts)
    written = {group.name: group for group in target.config.groups}
    groups = []  # what will bill is the live cluster, whatever edits of the file are yet to be applied
    for name, kind, *_ in require_cluster(target.aws, target.name).groups:
        groups.append(replace(written.get(name, Group(name, "worker", "")), type=kind, count=counts[name]))
    findings = preflight(target.aws, replace(target.config, groups=tuple(groups)))
    return replace(plan, notes=(*plan.notes, *refuse_errors(findings)))


def _record_pause(target: Target, arn: str, old: str | None, new: str | None) -> None:
    if new is None and old is not None:
        target.aws.client("sagemaker").delete_tags(ResourceArn=arn, TagKeys=[PAUSED_TAG])
    elif new is not None and new != old:
        target.aws.client("sagemaker").add_tags(ResourceArn=arn, Tags=[{"Key": PAUSED_TAG, "Value": new}])


def _edited_file(target: Target, group: str, count: int) -> bytes:
    assert target.file
    text = with_count(target.file.read_bytes().decode(), str(target.file), group, count)
    refuse_errors(check_text(text, str(target.file), target.file.parent)[1])
    return text.encode()


def _write_count(target: Target, group: str, count: int) -> None:
    assert target.file
    if (content := _edited_file(target, group, count)) != target.file.read_bytes():
        write_file(target.file.resolve(), content)
