"""hp up, hp down and hp leftovers"""

import select
import sys
from typing import Annotated

from typer import Option

from hyperpod.access.connection import Connection
from hyperpod.access.sshconfig import forget
from hyperpod.aws.data_bucket import DataBucket, delete_bucket
from hyperpod.aws.inventory import take_inventory
from hyperpod.aws.session import Aws
from hyperpod.config.load import load_cluster
from hyperpod.cost.estimate import dollars, estimate
from hyperpod.cost.live import price_all, total, what_remains
from hyperpod.deployment import teardown
from hyperpod.deployment.identity import Deployment
from hyperpod.deployment.removal import delete_resources
from hyperpod.deployment.teardown import make_deletable
from hyperpod.errors import HyperPodError, UsageError
from hyperpod.nodes.readiness import prove_ready
from hyperpod.saves import control
from hyperpod.stack.operations import Stack
from hyperpod.target import DEFAULT_FILE, Target
from hyperpod.wording import count_text

from .options import DryRun, File, Json, Profile, Yes, app, command
from .output import confirm, print_json, print_table, say

CancelJobs = Annotated[bool, Option("--cancel-jobs", help="Cancel running jobs; without this they stop teardown.")]
DiscardData = Annotated[
    bool, Option("--discard-data", help="Save nothing. The files that are only on FSx are listed, then lost.")
]


@app.command()
def up(
    file: File = DEFAULT_FILE,
    profile: Profile = None,
    restore: Annotated[bool, Option("--restore", help="Put back the files that the last teardown saved.")] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Create or update the cluster, and prove it with a job. Example: hp up --yes"""
    cluster = load_cluster(file)
    stack = Stack.open(file, profile)
    if dry_run:
        print(stack.pulumi.read("preview"), end="")
        return
    target = Target(file=file, profile=stack.profile)
    if not yes:
        say(*estimate(target.aws, cluster).lines())
        confirm(f"{'Update' if stack.deployment else 'Create'} cluster {cluster.name} in {cluster.region}?", yes)
    stack.up(say, with_cost=yes)
    working = prove_ready(target, say)
    if restore:
        say(control.restore(Connection(target, "controller"), DataBucket(target.aws, cluster.name).name, say))
    if working:
        print(f"Cluster {cluster.name} is ready: jobs run on {count_text(working, 'worker')}. Log in with `hp ssh`.")
    else:
        print(f"Cluster {cluster.name} is up with no workers, so no job ran. `hp resume` or `hp scale` adds them.")


def permits(cancel_jobs: bool, discard_data: bool, yes: bool) -> teardown.Permits:
    def confirm_loss(lines: list[str]) -> None:
        if lines:
            say("This exists only on FSx and will be lost:\n  " + "\n  ".join(lines))
            confirm("Lose it?", yes)

    return teardown.Permits(cancel_jobs, confirm_loss if discard_data else None)


@app.command()
def down(
    file: File = DEFAULT_FILE,
    profile: Profile = None,
    cancel_jobs: CancelJobs = False,
    discard_data: DiscardData = False,
    purge: Annotated[
        bool, Option("--purge", help="Also delete the data bucket, once you have typed the cluster's name.")
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Save what only FSx holds, then delete all but the data bucket. Example: hp down --cancel-jobs"""
    stack = Stack.open(file, profile)
    stack.check_identity()
    target = Target(file=file, profile=stack.profile)
    bucket = DataBucket(stack.deployment.aws if stack.deployment else target.aws, target.name)
    if dry_run:
        print(stack.pulumi.read("destroy", "--preview-only"), end="")
        print(f"The data bucket {bucket.name} would be {'deleted' if purge else 'kept'}.")
        return
    purge = purge and bucket.exists()
    if purge:
        _type_the_name(target.name, bucket.name)
    elif stack.deployment:
        confirm(f"Delete cluster {target.name} in {target.region}?", yes)
    if stack.state.resources:
        stack.down(say, permits(cancel_jobs, discard_data, yes or purge))
    if not stack.deployment:
        remains = what_remains(target.aws, target.name)
        if take_inventory(target.aws, target.name).resources:
            message = f"Pulumi's state has no cluster {target.name}, but AWS does.\n{remains}"
            raise HyperPodError(message, "run `hp down` where it was made, or `hp leftovers --delete`")
        say(remains)
    if purge:
        delete_bucket(target.aws, bucket.name, say)
        say(f"Deleted the data bucket {bucket.name}.")


def _type_the_name(cluster: str, bucket: str) -> None:
    """--yes does not answer this. A script can, through stdin."""
    say(f"--purge deletes s3://{bucket} with every dataset, result and saved file in it, for good.")
    print(f"Type the cluster's name ({cluster}) to go on: ", end="", file=sys.stderr, flush=True)
    answered = sys.stdin.isatty() or select.select([sys.stdin], [], [], 2)[0]
    if not answered or sys.stdin.readline().strip() not in (cluster, bucket):
        raise UsageError(
            "the name was not typed, so nothing was deleted", f"in a script: echo {cluster} | hp down --purge"
        )


@command(app)
def leftovers(
    target: Target,
    delete: Annotated[bool, Option("--delete", help="Delete them, saving FSx first as `hp down` does.")] = False,
    cancel_jobs: CancelJobs = False,
    discard_data: DiscardData = False,
    as_json: Json = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """List what we made in AWS, by tag, with its cost: one cluster's or, with no cluster file, a whole region's.

    Example: hp leftovers --cluster llama --region us-west-2 --delete
    """
    if delete and not target.is_named:
        raise UsageError("--delete needs one cluster", "pass --cluster NAME")
    aws, name = (target.aws, target.name) if target.is_named else (Aws(target.region_option, target.profile), None)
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
