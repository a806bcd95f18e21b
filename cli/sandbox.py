"""hp rehearse and hp sandbox"""

import contextlib
import json
import os
import signal
import sys
from typing import Annotated, Any

from typer import Argument, Option

from hyperpod.errors import HyperPodError, UsageError
from hyperpod.sandbox import rehearsal
from hyperpod.sandbox.control import Sandbox
from hyperpod.target import DEFAULT_FILE

from .options import File, app, group
from .output import print_table, say

verbs = group("sandbox", "Start, stop or use a local AWS. It lives in the folder $HP_SANDBOX.")


@app.command()
def rehearse(file: File = DEFAULT_FILE) -> None:
    """Bring the file's cluster up in a sandbox, run a job, and tear it down. Example: hp rehearse -f big.yaml"""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the sandbox is stopped
    stages: list[rehearsal.Stage] = []
    try:
        stages.extend(rehearsal.rehearse(file, say))
    finally:
        if stages:
            say("")
            print_table(("stage", "seconds"), [(name, f"{seconds:.1f}") for name, seconds in stages])
    print(f"The rehearsal passed in {sum(stage.seconds for stage in stages):.0f} s. Nothing reached AWS.")


@verbs.command()
def start() -> None:
    """Start the sandbox and print its address. Example: hp sandbox start"""
    sandbox = Sandbox()
    say("The sandbox is running." if sandbox.start(say) else "The sandbox was running already.")
    say("Use it with `hp sandbox exec -- COMMAND`; end it with `hp sandbox stop`.")
    print(sandbox.url)


@verbs.command()
def stop() -> None:
    """Stop the sandbox and delete all that is in it. Example: hp sandbox stop"""
    say("The sandbox has stopped." if Sandbox().stop() else "No sandbox was running.")


@verbs.command("exec", context_settings={"allow_interspersed_args": False})
def execute(command: Annotated[list[str], Argument(metavar="COMMAND...")]) -> None:
    """Run a command against the sandbox. Example: hp sandbox exec -- pulumi up"""
    environment = Sandbox().environment()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    try:
        os.execvpe(command[0], command, environment)
    except (FileNotFoundError, ValueError):
        raise HyperPodError(f"there is no program {command[0]!r}") from None


@verbs.command()
def fault(
    switches: Annotated[list[str] | None, Argument(metavar="[SWITCH=VALUE]...")] = None,
    cluster: Annotated[str | None, Option(metavar="NAME", help="Only for this cluster.")] = None,
    reset: Annotated[bool, Option("--reset", help="First turn every switch off.")] = False,
) -> None:
    """Make the sandbox slow, or make it fail. Example: hp sandbox fault fail_create=capacity

    A value is JSON or plain text; null turns a switch off. Without arguments, this lists the switches.
    """
    sandbox = Sandbox()
    if switches or reset:
        sandbox.set_faults({**dict(map(parse_switch, switches or [])), "scope": cluster, "reset": reset})
    else:
        from hyperpod.sandbox.cloud.faults import SWITCHES

        print("\n".join(SWITCHES))


def parse_switch(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"{text!r} has no value", "write SWITCH=VALUE, such as fail_create=capacity")
    with contextlib.suppress(json.JSONDecodeError):
        return name, json.loads(value)
    return name, value
