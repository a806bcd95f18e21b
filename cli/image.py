"""`hp image`."""

import shlex
import sys
from datetime import date
from typing import Annotated

import typer
from typer import Argument, Option

from hyperpod.client import Client
from hyperpod.images.importing import import_image
from hyperpod.images.reference import parse_reference
from hyperpod.images.shell import shell_command
from hyperpod.images.store import check_unused, read_store, remove_image
from hyperpod.jobs.files import build_spec
from hyperpod.wording import size_text

from .options import DryRun, Flags, Json, WithCommand, Yes, command, group
from .output import confirm, print_json, print_table, say

verbs = group("image", "Import and manage container images.")


@command(verbs, "import")
def import_(
    client: Client,
    reference: Annotated[str, Argument(metavar="REF", help="On Docker Hub, NGC, ECR or another registry.")],
    name: Annotated[str | None, Option("--name", metavar="NAME", help="By default its name and tag.")] = None,
    refresh: Annotated[bool, Option("--refresh", help="Fetch it again, as its tag may have moved.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Turn a registry's image into a file on FSx, in a Slurm job, and print its path.

    hp image import nvcr.io/nvidia/pytorch:25.01-py3
    """
    print(import_image(client, parse_reference(reference), name, refresh, dry_run))


@command(verbs, "list")
def list_images(client: Client, json: Json = False) -> None:
    """Show the cluster's images. The JSON has their paths and whole references too.

    hp image list
    """
    images = read_store(client).images
    if json:
        print_json([image._asdict() for image in images])
    elif images:
        rows = ((i.name, size_text(i.size), date.fromtimestamp(i.modified), i.origin) for i in images)
        print_table(("name", "size", "made", "from"), rows)
    else:
        say("no images; get one with `hp image import REF`")


@command(verbs)
def rm(
    client: Client,
    names: Annotated[list[str], Argument(metavar="NAME...", help="From `hp image list`.")],
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Remove images that no queued job needs. Asks first for one that cannot be imported again.

    hp image rm pytorch-25.01-py3
    """
    images = dict.fromkeys(map(read_store(client).require, names))
    for image in images:
        check_unused(client, image)
        if not (image.reference or dry_run):
            confirm(f"{image.name} was saved here and is in no registry. Remove it?", yes)
    for image in images:
        if not dry_run:
            remove_image(client, image)
        say(f"{'would remove' if dry_run else 'removed'} {image.name} ({size_text(image.size)})")


@command(verbs, keys=("root", "mounts", "gpus", "cpus", "partition", "time"), cls=WithCommand)
def shell(
    client: Client,
    ctx: typer.Context,
    flags: Flags,
    image: Annotated[str, Argument(metavar="IMAGE", help="An imported image, a .sqsh path or a reference.")],
    save: Annotated[str | None, Option(metavar="NAME", help="On leaving, keep the container as this image.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Let --save replace an image.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Open a shell, or run a command, in a container on a worker.

    \b
    hp image shell pytorch-25.01-py3 --gpus 1
    hp image shell python:3.12 --root --save mine -- pip install torch
    """
    words, tty = ctx.meta["command"], sys.stdin.isatty() and sys.stdout.isatty()
    command = ["bash", "-c", words[0]] if len(words) == 1 else words or ["bash"]
    spec = build_spec(flags | {"image": image, "command": command})
    argv = shell_command(client, spec, tty, save, overwrite, dry_run)
    if dry_run:
        print(shlex.join(argv[argv.index("srun") :]))
        return
    raise typer.Exit(client.connection.attach(argv, tty))
