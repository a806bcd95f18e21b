"""hp status"""

import typer

from hyperpod.stack.status import describe, read_status
from hyperpod.target import Target

from .options import Json, targeted
from .output import print_json, print_table

app = typer.Typer()


@app.command()
@targeted
def status(target: Target, as_json: Json = False) -> None:
    """Show the cluster's state, groups, storage and cost. Example: hp status --json"""
    found, estimate = read_status(target)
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
