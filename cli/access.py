"""Reaching nodes."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from hyperpod.access import sshconfig
from hyperpod.access.connection import Connection, with_hostnames
from hyperpod.access.copy import download, upload
from hyperpod.access.fanout import failure_summary, run_on_nodes
from hyperpod.access.forward import check_free, forward_command, parse_ports
from hyperpod.access.lookup import look_up
from hyperpod.access.roster import Node
from hyperpod.errors import UsageError
from hyperpod.target import Target

from .options import DryRun, Json, WithCommand, app, command
from .output import metered, print_json, say
from .ssh import exec_ssh, log_in, remote_command

NODE_HELP = "A group, GROUP/2, a Slurm name, an instance id, `controller` or `login`."
OnNode = Annotated[str | None, Option("--node", metavar="NODE", help=NODE_HELP)]


@command(app, cls=WithCommand, as_user=True)
def ssh(
    target: Target,
    ctx: typer.Context,
    node: Annotated[str | None, Argument(metavar="NODE", help=NODE_HELP)] = None,
    tty: Annotated[bool | None, Option("--tty/--no-tty", "-t/-T", help="Force a terminal, or none.")] = None,
) -> None:
    """Log in to the login node, else the controller, or run a command there.

    \b
    hp ssh
    hp ssh workers/2 -- nvidia-smi
    hp ssh -- 'squeue | wc -l'
    """
    log_in(target, ctx.meta["command"], node, tty)


@command(app, "ssh-config", as_user=True)
def ssh_config(
    target: Target,
    remove: Annotated[bool, Option("--remove", help="Remove the cluster's entries instead.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Make plain ssh, scp, rsync and VS Code work, and print the hosts' names.

    \b
    hp ssh-config
    ssh llama
    rsync -a src/ llama_workers_2:src/
    """
    if remove:
        if not dry_run:
            sshconfig.remove_entry(target.name, target.region, target.aws.account)
        say(f"{'Would remove' if dry_run else 'Removed'} the SSH entries of {target.name}.")
        return
    entry = sshconfig.plan_entry(target)
    if dry_run:
        say(f"Would start {sshconfig.user_config()} with: {sshconfig.include_line()}\nand write {entry.path}:")
        print(entry.text, end="")
        return
    sshconfig.write_entry(entry)
    print(*entry.hosts, sep="\n")
    alias = entry.hosts[0]
    say(f"Try `ssh {alias}`. Any node is {alias}_GROUP_2, {alias}_SLURM-NAME or {alias}_INSTANCE-ID.")


@command(app, "exec", cls=WithCommand, as_user=True)
def execute(
    target: Target,
    ctx: typer.Context,
    group: Annotated[
        list[str] | None, Option("--group", "-g", metavar="GROUP", help="A group, a role or one node. Repeatable.")
    ] = None,
    everywhere: Annotated[bool, Option("--all", help="Every node; by default it is every worker.")] = False,
    timeout: Annotated[float | None, Option(metavar="SECONDS", min=0.1, help="The time limit on each node.")] = None,
    as_json: Json = False,
    dry_run: DryRun = False,
) -> None:
    """Run a command on many nodes at once. Exits with the highest status, or 1 if a node was not reached.

    \b
    hp exec --group workers -- nvidia-smi -L
    hp exec --all -- 'df -h / | tail -1'
    """
    argv = remote_command(ctx.meta["command"])
    if not argv or (group and everywhere):
        raise UsageError("name a command, and at most one of --group and --all", "hp exec --all -- uptime")
    roster = with_hostnames(target, look_up(target))
    chosen = roster.nodes if everywhere else [node for name in group or ["worker"] for node in roster.many(name)]
    nodes = list(dict.fromkeys(chosen))
    if dry_run:
        print(*(node.label for node in nodes), sep="\n")
        return
    width = max((len(node.label) for node in nodes), default=0)

    def show(node: Node, kind: str, data: bytes) -> None:
        stream, label = (sys.stdout if kind == "out" else sys.stderr).buffer, f"{node.label}:".ljust(width + 2).encode()
        stream.writelines(label + line + b"\n" for line in data.splitlines())
        stream.flush()

    outcomes = run_on_nodes(
        target, argv, nodes=nodes, on_output=None if as_json else show, timeout=timeout, interruptible=True
    )
    if as_json:
        print_json([outcome.as_json() for outcome in outcomes])
    if summary := failure_summary(outcomes):
        say(summary)
        raise typer.Exit(max(1, *(outcome.status or 0 for outcome in outcomes)))


@command(app, as_user=True)
def cp(
    target: Target,
    paths: Annotated[list[str], Argument(metavar="SRC... DST", help="A path on the cluster starts with a colon.")],
    node: OnNode = None,
    dry_run: DryRun = False,
) -> None:
    """Copy files and folders to or from the cluster, as `cp -r` would.

    \b
    hp cp train.py configs :project/
    hp cp :/fsx/ubuntu/exp/last.ckpt .
    """
    *sources, destination = paths
    if not sources or any(source.startswith(":") == destination.startswith(":") for source in sources):
        raise UsageError("either the sources or the destination must be on the cluster", "hp cp FILE :FOLDER/")
    connection = Connection(target, node)
    with metered() as progress:
        if destination.startswith(":"):
            copy = upload(connection, sources, destination[1:], progress, dry_run)
        else:
            copy = download(connection, [source[1:] for source in sources], destination, progress, dry_run)
    say(f"{'Would copy' if dry_run else 'Copied'} {copy}")


@command(app, as_user=True)
def forward(
    target: Target,
    ports: Annotated[list[str], Argument(metavar="[LOCAL:]PORT...", help="A local port of 0 picks a free one.")],
    node: OnNode = None,
) -> None:
    """Open a port on this machine's loopback to a port on a node, until Ctrl-C.

    \b
    hp forward 6006
    hp forward 9000:8888 --node workers/2
    """
    forwards = [check_free(parse_ports(text)) for text in ports]
    connection = Connection(target, node)
    argv = forward_command(connection, forwards)
    say(f"Forwarding to {connection.node.label} until Ctrl-C.")
    exec_ssh(argv)
