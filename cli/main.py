"""The table of commands. A command's module is imported only when that command runs."""

import importlib
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from hyperpod.aws.session import reported
from hyperpod.wording import closest

from . import options

# section -> command -> (the module that holds it, its line in `hp --help`)
SECTIONS = {
    "Describe": {
        "init": ("config", "Write a cluster.yaml and the Pulumi project beside it."),
        "import": ("config", "Turn existing HyperPod files into a cluster.yaml."),
        "validate": ("config", "Check the cluster file, and that AWS can provide it."),
        "render": ("config", "Print the files that AWS's manual flow writes by hand."),
        "cost": ("overview", "Show what the cluster costs, running and paused."),
    },
    "Run": {
        "up": ("stack", "Create or update the cluster, and prove it with a job."),
        "status": ("overview", "Show the cluster's state and cost."),
        "scale": ("capacity", "Change a group's number of nodes."),
        "pause": ("capacity", "Take the workers to zero."),
        "resume": ("capacity", "Bring paused workers back."),
        "logs": ("diagnosis", "Read the nodes' set-up logs."),
        "doctor": ("diagnosis", "Check this machine and the live cluster."),
    },
    "End": {
        "down": ("stack", "Save the data, then delete the cluster."),
        "leftovers": ("stack", "Find what still bills, even without Pulumi's state."),
    },
    "Reach": {
        "ssh": ("access", "Log in to a node, or run a command on it."),
        "ssh-config": ("access", "Make plain ssh, scp, rsync and VS Code work."),
        "exec": ("access", "Run a command on many nodes."),
        "cp": ("access", "Copy files to or from the cluster."),
        "forward": ("access", "Open a local port to a port on a node."),
    },
    "Work": {
        "data": ("data", "Stage datasets and fetch results."),
        "nodes": ("nodes", "List, drain, reboot or replace nodes."),
        "job": ("job", "Submit, watch and cancel Slurm jobs."),
        "sweep": ("sweep", "Run a grid or list of configurations."),
        "pipeline": ("sweep", "Run stages that depend on each other."),
        "secret": ("secret", "Keep tokens for jobs."),
        "image": ("image", "Import and manage container images."),
        "recipe": ("recipe", "Run AWS's HyperPod recipes."),
        "espnet": ("recipe", "Write ESPnet's and Kaldi's settings for this cluster."),
    },
    "Rehearse": {
        "rehearse": ("sandbox", "Try the cluster file from up to down, locally and for nothing."),
        "sandbox": ("sandbox", "Start, stop or use a local AWS."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


class LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        importlib.import_module(f".{COMMANDS[cmd_name][0]}", __package__)
        return typer.main.get_group(options.app).commands[cmd_name]

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            guess = closest(args[0], COMMANDS)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {guess!r}?" if guess else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), summary) for name, (_, summary) in section.items()])


app = typer.Typer(cls=LazyGroup, rich_markup_mode=None, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"hp {version('hyperpod-kit')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def hp(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run Slurm on Amazon SageMaker HyperPod."""


def main() -> None:
    with reported():
        app(prog_name="hp")
