"""hp leftovers"""

import os
from typing import Annotated

import typer

from hyperpod.access.sshconfig import forget
from hyperpod.aws.cost import dollars
from hyperpod.aws.session import Aws
from hyperpod.errors import UsageError
from hyperpod.stack import bill
from hyperpod.stack.deployment import Deployment
from hyperpod.stack.inventory import take_inventory
from hyperpod.stack.sweep import sweep
from hyperpod.stack.teardown import secure
from hyperpod.target import DEFAULT_FILE, Target

from .options import DryRun, Json, Yes, targeted
from .output import confirm, print_json, print_table, say
from .stack import CancelJobs, DiscardData, choices

app = typer.Typer()


@app.command()
@targeted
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
    region = target.region_option or os.environ.get("AWS_REGION")
    aws, name = (target.aws, target.name) if named else (Aws(region, target.profile), None)
    inventory = take_inventory(aws, name)
    priced = bill.price_all(aws, inventory.resources)
    if as_json:
        print_json([{"cluster": r.cluster, "kind": r.kind, "id": r.id, "usd_per_hour": usd} for r, usd in priced])
    elif priced:
        rows = [(r.cluster, "" if usd == 0 else dollars(usd), str(r)) for r, usd in priced]
        print_table(("cluster", "an hour", "resource"), rows)
    if not (delete and priced) or dry_run:
        say(bill.total(priced, inventory.denied))
        return
    confirm(f"Delete these {len(priced)} resources? The data bucket is kept.", yes)
    for owner in sorted({resource.owner for resource in inventory.resources}):
        deployment = Deployment(target.name, aws.region, aws.account, owner, target.profile or "")
        secure(deployment, say, choices(cancel_jobs, discard_data, yes))
        sweep(deployment, deployment.inventory().resources, say)
    forget(target)
    say(bill.what_remains(aws, target.name))
