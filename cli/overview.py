"""hp status and hp cost"""

from typing import Annotated

from typer import Option

from hyperpod.cost.estimate import check_limit, estimate
from hyperpod.cost.live import estimate_live
from hyperpod.errors import HyperPodError
from hyperpod.overview import describe, read_overview
from hyperpod.target import Target

from .options import Json, app, command
from .output import print_json, print_table, say


@command(app)
def status(target: Target, as_json: Json = False) -> None:
    """Show the cluster's state, groups, storage and cost. Example: hp status --json"""
    found, estimate = read_overview(target)
    if as_json:
        print_json({**found, "cost": estimate.as_json()})
        return
    print("\n".join(describe(found)))
    if groups := found["groups"]:
        print()
        rows = [(g["name"], g["type"], f"{g['nodes']} of {g['wanted']}", g["status"]) for g in groups]
        print_table(("group", "type", "nodes", "status"), rows)
    if estimate.items:
        print("", *estimate.lines(), sep="\n")


@command(app)
def cost(
    target: Target,
    live: Annotated[bool, Option("--live", help="Price what is in AWS now, not what the file asks for.")] = False,
    as_json: Json = False,
) -> None:
    """Show dollars an hour and a day by item, and the cost when paused.

    Examples: hp cost; hp cost --live; hp cost --cluster theirs --region us-west-2
    """
    if live or target.config is None:
        priced, limit = estimate_live(target), None
    else:
        priced, limit = estimate(target.aws, target.config), target.config.limits.usd_per_hour
    if as_json:
        print_json(priced.as_json())
    else:
        print("\n".join(priced.table()))
        say("On-demand list prices; traffic, S3 and logs are extra. `hp down` ends all of the above.")
    for finding in check_limit(priced, limit):
        say(finding._replace(level="warning"))
    if priced.problem:
        raise HyperPodError(f"could not look up prices: {priced.problem}")
