"""`hp recipe`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hyperpod.client import Client
from hyperpod.errors import Finding
from hyperpod.jobs.spec import JobSpec
from hyperpod.recipes.catalogue import all_recipes
from hyperpod.recipes.file import load_run
from hyperpod.recipes.fit import gpu_pools, verdict
from hyperpod.recipes.running import TOKEN, Launch, plan_launch, start_launch

from .job import await_all
from .options import DryRun, Flags, Json, command, group
from .output import print_json, print_table, say
from .secret import ask_secret

app = typer.Typer()
verbs = group(app, "recipe", "Run AWS's HyperPod recipes.")


def _obtain_token(client: Client, launch: Launch, dry_run: bool) -> None:
    if TOKEN in launch.survey.secrets or not launch.needs_token:
        return
    if dry_run:
        say(Finding.warning(f"{launch.model} needs a Hugging Face token", f"run `hp secret set {TOKEN}`"))
    elif sys.stdin.isatty():
        say(f"{launch.model} needs your Hugging Face token. It is kept on the cluster as a secret, for later runs too.")
        client.set_secret(TOKEN, ask_secret(TOKEN))


@command(verbs, keys=("nodes", "partition", "time", "include_nodes", "exclude_nodes", "resume", "tag", "notify"))
def run(
    client: Client,
    flags: Flags,
    path: Annotated[Path, Argument(metavar="FILE", help="The recipe, model and data.")],
    shard_degree: Annotated[int | None, Option(metavar="N", min=1, help="By default what fits.")] = None,
    detach: Annotated[bool, Option("--detach", help="Print the job's id and leave it running.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Check a recipe against the cluster, queue it, and follow it to its end.

    hp recipe run llama3-8b-lora.yaml
    """
    described = load_run(path, flags | ({"shard_degree": shard_degree} if shard_degree else {}))
    launch = plan_launch(client, described, dry_run)
    say(f"{launch.recipe.short_name}: {launch.fit}")
    _obtain_token(client, launch, dry_run)
    if dry_run:
        say(f"launcher {launch.recipe.launcher.version}, image {launch.image}")
        print(" \\\n  ".join(["python main.py", *map(shlex.quote, launch.arguments())]))
        return
    job = start_launch(client, launch)
    print(job.id, flush=True)
    say(f"queued job {job.id}; its checkpoints go to {launch.output}")
    if not detach:
        raise typer.Exit(await_all([job], follow=True))


@command(verbs, "list")
def list_recipes(
    client: Client,
    everything: Annotated[bool, Option("--all", "-a", help="Also those that cannot run here, and why.")] = False,
    json: Json = False,
) -> None:
    """Show the recipes that this cluster's workers can run, and on how many nodes of which type.

    hp recipe list --all
    """
    survey = client.survey()
    pools = gpu_pools(survey, JobSpec())
    judged = [(recipe, *verdict(recipe, pools)) for recipe in all_recipes(client, survey.home)]
    shown = [(recipe, runs, note) for recipe, runs, note in judged if runs or everything]
    if json:
        print_json([{"recipe": r.name, "launcher": r.launcher.version, "runs": ok, "note": n} for r, ok, n in shown])
    elif shown:
        print_table(("recipe", "runs on"), ((recipe.short_name, note) for recipe, _, note in shown))
    else:
        say("no recipe fits this cluster's workers; see why with --all")
