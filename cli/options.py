"""Options that several commands share, and the decorator that makes a function a command."""

import functools
from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

from hyperpod.errors import UsageError
from hyperpod.target import DEFAULT_USER, Target

from .output import say

app = typer.Typer(rich_markup_mode=None)  # each module adds its commands when it is imported

File = Annotated[Path, Option("--file", "-f", metavar="FILE", help="The cluster file.")]
Profile = Annotated[str | None, Option("--profile", metavar="NAME", help="The AWS profile.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would happen and change nothing.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
Force = Annotated[bool, Option("--force", help="Even if jobs run there, which ends them, or Slurm cannot say.")]


def _key(kind: Any, metavar: str, help: str, *names: str, min: int | None = None) -> Any:
    return Annotated[kind | None, Option(*names, metavar=metavar, help=help, min=min)]


_TARGET: dict[str, Any] = {
    "file": _key(Path, "FILE", "The cluster file, if not cluster.yaml.", "--file", "-f"),
    "cluster": _key(str, "NAME", "Any HyperPod Slurm cluster, by name.", "--cluster"),
    "region": _key(str, "REGION", "The region of --cluster.", "--region"),
    "profile": Profile,
}
_USER: dict[str, Any] = {
    "user": Annotated[str, Option("--user", "-l", metavar="NAME", help="The account on the node.")],
    "identity": _key(str, "KEY", "Your own key: its file, or its comment in the SSH agent.", "--identity", "-i"),
}


# The flags that override a key of a job, sweep, pipeline or recipe file, by that key.
KEYS: dict[str, Any] = {
    "name": _key(str, "NAME", "By default the script's or command's.", "--name"),
    "tag": _key(str, "TAG", "The experiment, shown first in the name.", "--tag"),
    "nodes": _key(int, "N", "How many nodes.", "--nodes", "-N", min=1),
    "gpus": _key(str, "[TYPE:]N", "GPUs on each node."),
    "cpus": _key(int, "N", "CPUs on each node.", min=1),
    "memory": _key(str, "SIZE", "Memory on each node, such as 64G."),
    "exclusive": Annotated[bool | None, Option("--exclusive", help="Share its nodes with no other job.")],
    "partition": _key(str, "NAME", "By default one that fits.", "--partition", "-p"),
    "time": _key(str, "LIMIT", "Such as 90m, 12h, 2d or 1-12:00:00."),
    "include_nodes": _key(list[str], "LIST", "Choose among these nodes only."),
    "exclude_nodes": _key(list[str], "LIST", "Never use these nodes."),
    "sbatch": _key(list[str], "OPTION", "Any other option of sbatch."),
    "env": _key(list[str], "NAME=VALUE", "Set a variable."),
    "secrets": _key(list[str], "NAME", "Set a variable from `hp secret`.", "--secret"),
    "workdir": _key(Path, "FOLDER", "Upload this local code and run in it."),
    "chdir": _key(str, "FOLDER", "Run in this folder on the cluster."),
    "setup": _key(str, "SHELL", "Run first on each node, to fill $HP_LOCAL_DIR."),
    "image": _key(str, "REF", "An imported image, a .sqsh path or a reference."),
    "mounts": _key(list[str], "SRC[:DST[:ro]]", "Mount more than /fsx in the container.", "--mount"),
    "container_name": _key(str, "NAME", "Keep the container on each node."),
    "root": Annotated[bool | None, Option("--root", help="Be root inside the container.")],
    "launch": _key(str, "once|each-node", "Where the command starts."),
    "resume": _key(int, "N", "Requeue at the time limit, at most N times."),
    "grace": _key(int, "SECONDS", "From SIGUSR1 to the limit; by default 300."),
    "notify": _key(str, "TO", "A webhook's URL, a secret that holds one, or an SNS topic's ARN."),
}
Flags = dict[str, Any]


def group(name: str, help: str) -> typer.Typer:
    """A command with verbs of its own."""
    app.add_typer(verbs := typer.Typer(help=help, no_args_is_help=True, rich_markup_mode=None), name=name)
    return verbs


def command(
    app: typer.Typer, name: str | None = None, keys: Iterable[str] = (), as_user: bool = False, **how: Any
) -> Callable[[Callable[..., None]], object]:
    return lambda function: app.command(name, **how)(targeted(function, [*keys], as_user))


def targeted(function: Callable[..., None], keys: Sequence[str] = (), as_user: bool = False) -> Callable[..., None]:
    """Put the options that choose a cluster in place of a function's first parameter, a Target or a Client.

    A Client, or `as_user`, adds --user and --identity. `keys` are more options, which arrive together as `flags`.
    """
    first, *own = signature(function).parameters.values()
    shared = _TARGET if first.annotation is Target and not as_user else _USER | _TARGET

    @functools.wraps(function)
    def wrapper(**arguments: Any) -> None:
        chosen = {name: arguments.pop(name) for name in shared}
        if chosen["file"] and chosen["cluster"]:
            raise UsageError("-f and --cluster both name a cluster", "pass one of them")
        if keys:
            arguments["flags"] = {key: value for key in keys if (value := arguments.pop(key)) is not None}
        target = Target(**chosen)
        function(target if first.annotation is Target else first.annotation(target, say), **arguments)

    options = [p.replace(kind=p.KEYWORD_ONLY) for p in own if p.name != "flags"]
    for name, annotation in ({key: KEYS[key] for key in keys} | shared).items():
        default = DEFAULT_USER if name == "user" else None
        options.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    wrapper.__signature__ = signature(function).replace(parameters=options)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {option.name: option.annotation for option in options}
    return wrapper


class WithCommand(TyperCommand):
    """Keeps what follows `--` apart, which the parser would mix with the arguments before it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[own + 1 :]
        ctx.allow_extra_args = True
        if extra := super().parse_args(ctx, args[:own]):
            ctx.fail(f"Unexpected argument {extra[0]!r}. Put -- before the command.")
        return []

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]
