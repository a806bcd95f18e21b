"""hp leftovers"""

from typing import Annotated

import typer

from hyperpod.access.sshconfig import forget
from hyperpod.aws.inventory import take_inventory
from hyperpod.aws.session import Aws
from hyperpod.cost.estimate import dollars
from hyperpod.cost.live import price_all, total, what_remains
from hyperpod.deployment.identity import Deployment
from hyperpod.deployment.removal import delete_resources
from hyperpod.deployment.teardown import make_deletable
from hyperpod.errors import UsageError
from hyperpod.target import DEFAULT_FILE, Target

from .options import DryRun, Json, Yes, command
from .output import confirm, print_json, print_table, say
from .stack import CancelJobs, DiscardData, permits

app = typer.Typer()


@command(app)
def leftovers(
    target: Target,
    delete: Annotated[bool, typer.Option("--delete", help="Delete them, saving FSx first as `hp down` does.")] = False,
    cancel_jobs: CancelJobs = False,
    discard_data: DiscardData = False,
    as_json: Json = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """List what we made in AWS, by tag, with its cost: one cluster's or, with no cluster file, a whole region's.

    Example: hp leftovers --cluster llama --region us-west-2 --delete
    """
    named = target.file is None or target.file.exists() or target.file != DEFAULT_FILE
    if delete and not named:
        raise UsageError("--delete needs one cluster", "pass --cluster NAME")
    aws, name = (target.aws, target.name) if named else (Aws(target.region_option, target.profile), None)
    inventory = take_inventory(aws, name)
    priced = price_all(aws, inventory.resources)
    if as_json:
        print_json([{"cluster": r.cluster, "kind": r.kind, "id": r.id, "usd_per_hour": usd} for r, usd in priced])
    elif priced:
        rows = [(r.cluster, "" if usd == 0 else dollars(usd), str(r)) for r, usd in priced]
        print_table(("cluster", "an hour", "resource"), rows)
    if not (delete and priced) or dry_run:
        say(total(priced, inventory.denied))
        return
    confirm(f"Delete these {len(priced)} resources? The data bucket is kept.", yes)
    for owner in sorted({resource.owner for resource in inventory.resources}):
        deployment = Deployment(target.name, aws.region, aws.account, owner, target.profile or "")
        make_deletable(deployment, say, permits(cancel_jobs, discard_data, yes))
        delete_resources(deployment, deployment.inventory().resources, say)
    forget(target)
    say(what_remains(aws, target.name))
