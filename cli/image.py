"""`hp image`."""

import shlex
import sys
import time
from typing import Annotated

import typer
from typer import Argument, Option

from hyperpod.access.connection import DEFAULT_USER
from hyperpod.client import Client
from hyperpod.images.importing import import_image
from hyperpod.images.reference import parse_reference
from hyperpod.images.store import check_unused, read_store, remove_image
from hyperpod.jobs.spec import Container, JobSpec
from hyperpod.target import Target
from hyperpod.wording import size_text

from .access import Identity, User, WithCommand
from .options import DryRun, Json, Yes, targeted
from .output import confirm, print_json, print_table, say

app = typer.Typer(add_completion=False)
verbs = typer.Typer(help="Import and manage container images.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(verbs, name="image")


@verbs.command("import")
@targeted
def import_(
    target: Target,
    reference: Annotated[str, Argument(metavar="REF", help="On Docker Hub, NGC, ECR or another registry.")],
    name: Annotated[str | None, Option("--name", metavar="NAME", help="By default its name and tag.")] = None,
    refresh: Annotated[bool, Option("--refresh", help="Fetch it again, as its tag may have moved.")] = False,
    dry_run: DryRun = False,
    user: User = DEFAULT_USER,
    identity: Identity = None,
) -> None:
    """Turn a registry's image into a file on FSx, in a Slurm job, and print its path.

    hp image import nvcr.io/nvidia/pytorch:25.01-py3
    """
    print(import_image(Client(target, user, identity, say), parse_reference(reference), name, refresh, dry_run))


@verbs.command("list")
@targeted
def list_images(target: Target, json: Json = False, user: User = DEFAULT_USER, identity: Identity = None) -> None:
    """Show the cluster's images. The JSON has their paths and whole references too.

    hp image list
    """
    images = read_store(Client(target, user, identity, say)).images
    if json:
        print_json([image._asdict() for image in images])
    elif images:
        rows = (
            (
                image.name,
                size_text(image.size),
                time.strftime("%Y-%m-%d", time.localtime(image.modified)),
                "ECR" if ".dkr.ecr" in (registry := (image.reference or "saved").split("/")[0]) else registry,
            )
            for image in images
        )
        print_table(("name", "size", "made", "from"), rows)
    else:
        say("no images; get one with `hp image import REF`")


@verbs.command()
@targeted
def rm(
    target: Target,
    names: Annotated[list[str], Argument(metavar="NAME...", help="From `hp image list`.")],
    dry_run: DryRun = False,
    yes: Yes = False,
    user: User = DEFAULT_USER,
    identity: Identity = None,
) -> None:
    """Remove images that no queued job needs. Asks first for one that cannot be imported again.

    hp image rm pytorch-25.01-py3
    """
    client = Client(target, user, identity, say)
    images = dict.fromkeys(map(read_store(client).require, names))
    for image in images:
        check_unused(client, image)
        if not (image.reference or dry_run):
            confirm(f"{image.name} was saved here and is in no registry. Remove it?", yes)
    for image in images:
        if not dry_run:
            remove_image(client, image)
        say(f"{'would remove' if dry_run else 'removed'} {image.name} ({size_text(image.size)})")


@verbs.command(cls=WithCommand)
@targeted
def shell(
    target: Target,
    ctx: typer.Context,
    image: Annotated[str, Argument(metavar="IMAGE", help="An imported image, a .sqsh path or a reference.")],
    root: Annotated[bool, Option("--root", help="Be root inside, to install packages.")] = False,
    save: Annotated[str | None, Option(metavar="NAME", help="On leaving, keep the container as this image.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Let --save replace an image.")] = False,
    mount: Annotated[list[str] | None, Option(metavar="SRC[:DST[:ro]]", help="Mount more than /fsx.")] = None,
    gpus: Annotated[int | None, Option(metavar="N", min=1, help="By default none.")] = None,
    cpus: Annotated[int | None, Option(metavar="N", min=1, help="By default one, or the GPUs' share.")] = None,
    partition: Annotated[str | None, Option("--partition", "-p", metavar="NAME", help="Where to run.")] = None,
    limit: Annotated[str | None, Option("--time", metavar="LIMIT", help="Such as 90m or 12h.")] = None,
    dry_run: DryRun = False,
    user: User = DEFAULT_USER,
    identity: Identity = None,
) -> None:
    """Open a shell, or run a command, in a container on a worker.

    \b
    hp image shell pytorch-25.01-py3 --gpus 1
    hp image shell python:3.12 --root --save mine -- pip install torch
    """
    from hyperpod.images.shell import shell_command

    client = Client(target, user, identity, say)
    words, tty = ctx.meta["command"], sys.stdin.isatty() and sys.stdout.isatty()
    command = shell_command(
        client,
        Container(image, mount or (), root=root),
        JobSpec(gpus=gpus, cpus=cpus, partition=partition, time=limit),
        ["bash", "-c", words[0]] if len(words) == 1 else words,
        tty=tty,
        save=save,
        overwrite=overwrite,
        dry_run=dry_run,
    )
    if dry_run:
        print(shlex.join(command[command.index("srun") :]))
        return
    raise typer.Exit(client.connection.attach(command, tty))
