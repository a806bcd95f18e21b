"""hp recipe and hp espnet"""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hyperpod.client import Client
from hyperpod.errors import Finding, HyperPodError
from hyperpod.jobs.spec import JobSpec
from hyperpod.onnode import espnet as on_node
from hyperpod.recipes.espnet import CMD_SH, SLURM_CONF, changed_files, choose_stages
from hyperpod.recipes.file import load_run
from hyperpod.recipes.fit import gpu_pools, verdict
from hyperpod.recipes.launchers import all_recipes
from hyperpod.recipes.running import TOKEN, Launch, plan_launch, start_launch

from .job import await_all
from .options import DryRun, Flags, Json, app, command, group
from .output import print_json, print_table, say
from .secret import ask_secret

verbs = group("recipe", "Run AWS's HyperPod recipes.")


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


def _in_folder(client: Client, function: Callable[[str, Any], Any], folder: str, files: object) -> Any:
    return client.connection.call(function, folder[1:], files) if folder.startswith(":") else function(folder, files)


@command(app)
def espnet(
    client: Client,
    folder: Annotated[str, Argument(metavar="[FOLDER]", help="The recipe's; on the cluster, after a colon.")] = ".",
    cpu_partition: Annotated[str | None, Option(metavar="NAME", help="For stages without a GPU.")] = None,
    gpu_partition: Annotated[str | None, Option(metavar="NAME", help="For stages with one GPU.")] = None,
    multi_partition: Annotated[str | None, Option(metavar="NAME", help="For several GPUs, on any nodes.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Write conf/slurm.conf and the settings in cmd.sh for this cluster's partitions and GPUs.

    hp espnet :/fsx/ubuntu/espnet/egs2/librispeech/asr1
    """
    existing = _in_folder(client, on_node.read, folder, [SLURM_CONF, CMD_SH])
    if existing is None:
        raise HyperPodError(
            f"{folder} is not a folder", "a folder on the cluster starts with a colon, as in :/fsx/asr1"
        )
    files = changed_files(existing, choose_stages(client.survey(), cpu_partition, gpu_partition, multi_partition))
    if dry_run:
        print("\n".join(f"==> {name} <==\n{files[name]}" for name in (SLURM_CONF, CMD_SH) if name in files), end="")
    else:
        _in_folder(client, on_node.write, folder, files)
    say(f"{'would write' if dry_run else 'wrote'} {', '.join(files)} in {folder}" if files else "nothing to change")
