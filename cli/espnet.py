"""`hp espnet`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hyperpod.client import Client
from hyperpod.errors import HyperPodError
from hyperpod.onnode import espnet as on_node
from hyperpod.recipes.espnet import CMD_SH, SLURM_CONF, changed_files, choose_stages

from .options import DryRun, command
from .output import say

app = typer.Typer()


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
