"""hp cost"""

from typing import Annotated

import typer

from hyperpod.aws.cost import check_limit, estimate
from hyperpod.errors import HyperPodError
from hyperpod.target import Target

from .options import Json, targeted
from .output import print_json, say

app = typer.Typer()


@app.command()
@targeted
def cost(
    target: Target,
    live: Annotated[bool, typer.Option("--live", help="Price what is in AWS now, not what the file asks for.")] = False,
    as_json: Json = False,
) -> None:
    """Show dollars an hour and a day by item, and the cost when paused.

    Examples: hp cost; hp cost --live; hp cost --cluster theirs --region us-west-2
    """
    if live or target.config is None:
        from hyperpod.aws.live_cost import estimate_live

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
