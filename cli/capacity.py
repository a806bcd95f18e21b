"""hp scale, pause and resume."""

from typing import Annotated

from typer import Argument

from hyperpod.nodes import capacity, scaling
from hyperpod.target import Target
from hyperpod.wording import count_text

from .options import DryRun, Force, Yes, app, command
from .output import confirm, say


@command(app)
def scale(
    target: Target,
    group: Annotated[str, Argument(metavar="GROUP")],
    count: Annotated[int, Argument(metavar="N", min=0)],
    force: Force = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Change a group's number of nodes, in AWS and in the cluster file. Only idle nodes are removed.

    Example: hp scale worker-group-1 4
    """
    plan = scaling.plan_scale(target, group, count)
    others = [name for name in plan.larger if name != group]
    _run(target, plan, force, yes, dry_run, f"This ends the pause for {', '.join(others)} too." if others else "")
    if not dry_run:
        where = "" if plan.live else f" in {target.file}"
        print(f"{group} has {count_text(count, 'node')}{where}.")


@command(app)
def pause(target: Target, force: Force = False, yes: Yes = False, dry_run: DryRun = False) -> None:
    """Take the workers to zero until `hp resume`. The controller, FSx and the NAT gateway keep billing.

    Example: hp pause
    """
    _run(target, scaling.plan_pause(target), force, yes, dry_run)
    if not dry_run:
        print(f"{target.name} is paused; `hp resume` brings the workers back.")
        print("The controller, FSx, disks and NAT still bill: `hp status` shows how much, and `hp down` ends it.")


@command(app)
def resume(target: Target, yes: Yes = False, dry_run: DryRun = False) -> None:
    """Bring paused workers back, to the cluster file's counts or, with --cluster, to those before the pause.

    Example: hp resume
    """
    plan = scaling.plan_resume(target)
    _run(target, plan, False, yes, dry_run)
    if plan.larger and not dry_run:
        print(f"{target.name} has its workers back.")


def _run(target: Target, plan: scaling.Resize, force: bool, yes: bool, dry_run: bool, surprise: str = "") -> None:
    show = print if dry_run else say
    say(*plan.notes)
    for name, (old, new) in plan.changes.items():
        show(f"{name}: {old} -> {new}")
    if plan.smaller:
        nodes, occupancy = capacity.check_release(target, plan.smaller, force)
        if work := dict.fromkeys(occupancy.busy[n.instance_id] for n in nodes if n.instance_id in occupancy.busy):
            surprise = f"This ends {', '.join(work)}."
        if dry_run:
            show(f"Would remove {capacity.describe_nodes(nodes)}")
    if dry_run:
        if plan.edit:
            show(f"Would write `count: {plan.edit[1]}` for {plan.edit[0]} in {target.file}")
        if surprise:
            show(surprise)
        return
    if surprise:
        confirm(f"{surprise} Go on?", yes)
    scaling.carry_out(target, plan, say, force)
