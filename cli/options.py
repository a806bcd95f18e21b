"""Options that several commands share."""

import functools
from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from hyperpod.errors import UsageError
from hyperpod.target import Target

File = Annotated[Path, Option("--file", "-f", metavar="FILE", help="The cluster file.")]
Profile = Annotated[str | None, Option("--profile", metavar="NAME", help="The AWS profile.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would happen and change nothing.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]

_TARGET_OPTIONS = {
    "file": Annotated[
        Path | None, Option("--file", "-f", metavar="FILE", help="The cluster file, if not cluster.yaml.")
    ],
    "cluster": Annotated[str | None, Option("--cluster", metavar="NAME", help="Any HyperPod Slurm cluster, by name.")],
    "region": Annotated[str | None, Option("--region", metavar="REGION", help="The region of --cluster.")],
    "profile": Profile,
}


def targeted(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `-f`, `--cluster`, `--region` and `--profile` in place of its first parameter, a Target."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        chosen = {name: arguments.pop(name) for name in _TARGET_OPTIONS}
        if chosen["file"] and chosen["cluster"]:
            raise UsageError("-f and --cluster both name a cluster", "pass one of them")
        command(Target(**chosen), **arguments)

    own = list(signature(command, eval_str=True).parameters.values())[1:]
    added = [Parameter(n, Parameter.KEYWORD_ONLY, default=None, annotation=a) for n, a in _TARGET_OPTIONS.items()]
    wrapper.__signature__ = signature(command).replace(parameters=own + added)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return wrapper
