"""Listing nodes, and acting on them."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

from hyperpod.access.connection import Connection
from hyperpod.errors import UsageError, warn
from hyperpod.nodes import table as library
from hyperpod.nodes.node_setup import apply_setup, outdated_nodes
from hyperpod.nodes.table import Restart, view_nodes
from hyperpod.target import Target
from hyperpod.wording import first_few

from .options import DryRun, Force, Json, Yes, app, command, targeted
from .output import confirm, print_json, print_table, say

verbs = typer.Typer(rich_markup_mode=None)
app.add_typer(verbs, name="nodes")

Nodes = Annotated[list[str], Argument(metavar="NODE...", help="GROUP/2, a Slurm name, an instance id or a group.")]


@verbs.callback(invoke_without_command=True)
@targeted
def nodes(target: Target, ctx: typer.Context, as_json: Json = False) -> None:
    """List the nodes as HyperPod and Slurm see them. A * marks one that does not answer Slurm.

    \b
    hp nodes
    hp nodes drain workers/2 --reason "slow GPU"
    """
    if verb := ctx.invoked_subcommand:
        if any(ctx.params.values()):  # they would be dropped, and the verb would act on another cluster
            raise UsageError(f"options come after `{verb}`", f"hp nodes {verb} NODE --cluster NAME")
        return
    view = view_nodes(target)
    if view.slurm_error:
        warn(say, f"Slurm's view is missing: {view.slurm_error}")
    if as_json:
        print_json([row.as_json() for row in view.rows])
        return
    print_table(library.COLUMNS, (row.cells() for row in view.rows))
    for reason, which in library.grouped((row.reason, row.label) for row in view.rows if row.reason).items():
        say(f"{which}: {reason}")


@command(verbs)
def replace(target: Target, nodes: Nodes, force: Force = False, yes: Yes = False, dry_run: DryRun = False) -> None:
    """Swap nodes for new machines. Their own disks are lost; /fsx is not. Example: hp nodes replace workers/2"""
    _restart(target, nodes, "replace", force, yes, dry_run)


@command(verbs)
def reboot(target: Target, nodes: Nodes, force: Force = False, yes: Yes = False, dry_run: DryRun = False) -> None:
    """Restart nodes. Example: hp nodes reboot ip-10-0-1-5"""
    _restart(target, nodes, "reboot", force, yes, dry_run)


def _restart(target: Target, selectors: list[str], action: Restart, force: bool, yes: bool, dry_run: bool) -> None:
    view = view_nodes(target)
    chosen = library.plan_restart(view, selectors, action, force)
    which = first_few([f"{node.label} ({node.instance_id})" for node in chosen])
    if dry_run:
        print(f"Would {action} {which}")
        return
    loss = "All that is on their own disks" if action == "replace" else "What is on their NVMe disks"
    confirm(f"{action.capitalize()} {which}? {loss} may be lost.", yes)
    if not yes:  # a job may have started while the question stood
        library.plan_restart(view_nodes(target), [node.instance_id for node in chosen], action, force)
    library.restart(target, view.roster, chosen, action)
    say(f"AWS will {action} {which}; `hp nodes` shows the progress.")


@command(verbs)
def drain(
    target: Target,
    nodes: Nodes,
    reason: Annotated[str, Option(metavar="TEXT", help="Shown by `hp nodes` and sinfo.")] = "hp nodes drain",
    dry_run: DryRun = False,
) -> None:
    """Start no more jobs on workers; those that run carry on. Example: hp nodes drain workers/2 --reason 'slow GPU'"""
    if not (reason := " ".join(reason.split())):
        raise UsageError("Slurm needs a reason to drain a node", "give --reason some text, or leave it out")
    rows = library.plan_drain(view_nodes(target), nodes)
    _set_state(target, rows, "DRAIN", dry_run, reason)


@command(verbs)
def resume(target: Target, nodes: Nodes, dry_run: DryRun = False) -> None:
    """Give drained or down workers back to Slurm. Example: hp nodes resume workers"""
    _set_state(target, library.plan_resume(view_nodes(target), nodes), "RESUME", dry_run)


def _set_state(
    target: Target, rows: list[library.Row], state: Literal["DRAIN", "RESUME"], dry_run: bool, reason: str = ""
) -> None:
    which = first_few([row.label for row in rows])
    if not rows:
        say(f"None of those nodes needs to {state.lower()}.")
    elif dry_run:
        print(f"Would {state.lower()} {which}")
    else:
        Connection(target, "controller").slurm_as_root.set_state([row.hostname for row in rows], state, reason)
        say(f"Told Slurm to {state.lower()} {which}.")


@command(verbs)
def apply(target: Target, dry_run: DryRun = False) -> None:
    """Bring running nodes up to the set-up that the last `hp up` uploaded. Jobs carry on. Example: hp nodes apply"""
    if dry_run:
        behind = outdated_nodes(target)
        print(f"Would update {first_few(behind)}" if behind else "Every node that answered is up to date.")
        return
    apply_setup(target, say)
    say("Every node is up to date.")
