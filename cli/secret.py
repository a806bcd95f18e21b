"""`hp secret`. A value comes from a prompt or stdin, never from an argument, and is never printed."""

import sys
from typing import Annotated

import typer
from typer import Argument

from hyperpod.client import Client
from hyperpod.errors import HyperPodError, UsageError
from hyperpod.jobs.checks import check_variable
from hyperpod.jobs.submission import LONGEST

from .options import DryRun, Json, command, group
from .output import print_json, say

verbs = group("secret", "Keep tokens for jobs.")

Name = Annotated[str, Argument(metavar="NAME", help="The variable that jobs will see, such as HF_TOKEN.")]


def ask_secret(name: str) -> str:
    if sys.stdin.isatty():
        value = str(typer.prompt(name, hide_input=True, err=True))
    else:
        try:
            value = sys.stdin.buffer.read(8 * LONGEST).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UsageError(f"the value of {name} is not UTF-8 text") from None
    if not value.strip():
        raise UsageError(f"no value was given for {name}", f"run `hp secret set {name}` in a terminal, or pipe it in")
    return value.strip()


@command(verbs, "set", context_settings={"allow_extra_args": True})
def set_secret(client: Client, ctx: typer.Context, name: Name, dry_run: DryRun = False) -> None:
    """Store a secret on the cluster, from a prompt or stdin.

    hp secret set HF_TOKEN < token.txt
    """
    if ctx.args:  # the parser's own complaint would print it
        ctx.fail("A secret's value is not an argument. Type it at the prompt, or pipe it in.")
    check_variable(name, "a secret")
    if dry_run:
        say(f"would store {name} in {client.survey().secrets_folder}")
        return
    client.set_secret(name, ask_secret(name))
    say(f"stored {name}; give it to a job with --secret {name}")


@command(verbs, "list")
def list_secrets(client: Client, json: Json = False) -> None:
    """Show the names of your secrets.

    hp secret list
    """
    names = client.secrets()
    if json:
        print_json(names)
    elif names:
        print(*names, sep="\n")


@command(verbs)
def rm(client: Client, name: Name, dry_run: DryRun = False) -> None:
    """Remove a secret. A queued job that needs it will fail.

    hp secret rm HF_TOKEN
    """
    if not dry_run:
        client.remove_secret(name)
    elif name not in client.secrets():
        raise HyperPodError(f"there is no secret {name}", "see `hp secret list`")
    say(f"{'would remove' if dry_run else 'removed'} {name}")
