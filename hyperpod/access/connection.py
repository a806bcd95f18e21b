"""Running commands on a node. All of them share one SSH login, which stays open for a while after the last."""

import json
import os
import shlex
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from hyperpod.access import openssh
from hyperpod.access.keys import Key, choose_key
from hyperpod.access.lookup import look_up, remember
from hyperpod.access.openssh import socket_folder
from hyperpod.access.roster import Node, NoSuchNode, Roster, hostname_of, numbered
from hyperpod.access.ssm import Unreachable
from hyperpod.access.tunnel import Login, check_user, locate, open_tunnel
from hyperpod.errors import HyperPodError
from hyperpod.home import digest, home, locked
from hyperpod.target import Target

__all__ = ["DEFAULT_USER", "REPLY", "Connection", "Unreachable", "connect", "python_command", "shell_line"]

DEFAULT_USER = "ubuntu"
REPLY = b"\nhp-reply\n"  # what a program prints comes after this; what a noisy .bashrc prints comes before
_SSH_FAILED = 255


def shell_line(argv: Sequence[str]) -> str:
    """The one place where a command is quoted. A shell that is not interactive may not have Slurm on its PATH."""
    return f'export PATH="$PATH:/opt/slurm/bin"; {shlex.join(argv)}'


def python_command(program: Path, *, sudo: bool = False) -> tuple[list[str], bytes]:
    """The command that runs a Python file of ours on a node, and what to send on stdin ahead of its own input."""
    source = program.read_bytes()
    start = (
        f"import os, sys; os.write(1, {REPLY!r}); "
        f"exec(compile(sys.stdin.buffer.read({len(source)}), {program.name!r}, 'exec'))"
    )
    return [*(["sudo", "-n"] if sudo else []), "/usr/bin/python3", "-I", "-c", start], source


class Connection:
    """Connects on first use, and again after a loss. A command is never sent twice."""

    def __init__(self, target: Target, selector: str | None, user: str, identity: str | Path | None) -> None:
        self.target, self.user = target, check_user(user)
        self._selector, self._identity = selector, identity

    @property
    def node(self) -> Node:
        return self._place[1]

    @property
    def roster(self) -> Roster:
        return self._place[0]

    def run(
        self, argv: Sequence[str], *, stdin: bytes = b"", check: bool = True, timeout: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        result = self._run(argv, stdin, timeout, argv[0])
        if check:
            self.check(result, argv[0])
        return result

    def call(
        self, program: Path, request: object, *, sudo: bool = False, timeout: float | None = None, name: str = ""
    ) -> Any:
        """Run a standard-library Python file on the node, with a JSON request on stdin and its reply on stdout."""
        argv, source = python_command(program, sudo=sudo)
        result = self._run(argv, source + json.dumps(request).encode(), timeout, name or program.name)
        self.check(result, name or program.name)
        return json.loads(result.stdout.partition(REPLY)[2])

    def popen(self, argv: Sequence[str], **popen_kwargs: Any) -> subprocess.Popen[bytes]:
        """Stdin is empty unless given. Pass the exit status to `raise_if_lost`."""
        popen_kwargs.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.Popen(self.ssh_command(argv), **popen_kwargs)

    def attach(self, argv: Sequence[str], tty: bool = False) -> int:
        """Run with the user's own stdin, stdout and stderr. With no command it is a login shell."""
        status = subprocess.call(self.ssh_command(argv, tty=tty))
        self.raise_if_lost(status)
        return status

    def raise_if_lost(self, status: int) -> None:
        """A command may exit with ssh's own 255 too; then the login is still open."""
        if status == _SSH_FAILED and not openssh.control(self._master, "check"):
            raise Unreachable(
                f"the connection to {self.node.label} was lost; the command may or may not have run",
                "check your network, and the node with `hp nodes`",
            )

    def check(self, result: subprocess.CompletedProcess[bytes], name: str) -> None:
        self.raise_if_lost(result.returncode)
        if result.returncode:
            said = result.stderr.decode(errors="replace").strip() or f"exit status {result.returncode}"
            raise HyperPodError(f"{name} failed on {self.node.label}: {said}")

    def ssh_command(self, argv: Sequence[str], *, tty: bool = False) -> list[str]:
        options = self.ssh_options()
        return ["ssh", *options, "-tt" if tty else "-T", self.host, *([shell_line(argv)] if argv else [])]

    def ssh_options(self, **changes: str) -> list[str]:
        """Log in if need be, and return the options with which ssh or scp share that login."""
        if not openssh.is_listening(self._master):
            with locked(f"login-{self._master.name}"):
                self._log_in()
        return openssh.arguments(self._settings() | changes)

    @property
    def host(self) -> str:
        return self.node.instance_id

    @cached_property
    def _key(self) -> Key:
        return choose_key(self._identity)

    @cached_property
    def _place(self) -> tuple[Roster, Node]:
        try:
            return locate(self.target, self._selector)
        except NoSuchNode:
            if not hostname_of(self._selector or ""):
                raise
        roster = look_up_with_hostnames(self.target, self.user, self._identity)
        return roster, roster.one(self._selector)

    @property
    def _master(self) -> Path:
        owner = digest(os.uname().nodename, home(), self.node.instance_id, self.user, self._key.public)
        return socket_folder() / f"{self.roster.cluster_id}-{owner}"

    def _settings(self, selector: str | None = None) -> dict[str, str]:
        # When the shared login is full (sshd allows ten sessions) or has just died, ssh makes one of its own.
        identity = self._key.file if self._identity else None
        helper = openssh.helper(self.target, self.roster.region, self.roster.account, identity)
        host = "_" + openssh.literal(selector or self._selector or "")
        return openssh.proxy_settings(helper, host, self._key.file) | {
            "User": self.user,
            "ControlPath": openssh.quoted(openssh.literal(self._master)),
            "LogLevel": "FATAL",
        }

    def _log_in(self) -> None:
        vars(self).pop("_place", None)  # another process may have found a replacement meanwhile
        for _ in range(2):
            if openssh.is_listening(self._master):
                return
            login, session = open_tunnel(self.target, self._selector, Login(*self._place, self.user, self._key))
            self._place = login.roster, login.node
            if not openssh.is_listening(self._master):
                self._master.unlink(missing_ok=True)
            may_ask = self._identity is not None and os.isatty(2)
            complaint = openssh.start_master(self._settings(self.host), self.host, login.host_keys, session, may_ask)
            if not complaint:
                return
            if "Permission denied" not in complaint:
                break
            login.host_keys.unlink(missing_ok=True)  # someone removed the key from the node: install it again
        raise _login_failure(complaint, self.user, self.node)

    def _run(
        self, argv: Sequence[str], stdin: bytes, timeout: float | None, name: str
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            result = subprocess.run(self.ssh_command(argv), input=stdin, capture_output=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise HyperPodError(f"{name} did not finish on {self.node.label} within {timeout:g} seconds") from None
        self.raise_if_lost(result.returncode)
        result.args = list(argv)
        return result


def connect(
    target: Target, node: str | None = None, *, user: str = DEFAULT_USER, identity: str | Path | None = None
) -> Connection:
    """`node` is a group, a role, `group/2`, a Slurm name or an id. None is a login node, else the controller."""
    return Connection(target, node, user, identity)


def look_up_with_hostnames(target: Target, user: str = DEFAULT_USER, identity: str | Path | None = None) -> Roster:
    """AWS may leave addresses out of its listing. The controller has them all, which saves a call per node."""
    roster = look_up(target)
    if all(node.hostname for node in roster.nodes if node.running):
        return roster
    controller = connect(target, "controller", user=user, identity=identity)
    config = controller.run(["cat", "/opt/ml/config/resource_config.json"], timeout=60).stdout
    addresses = {
        instance["InstanceId"]: hostname_of(instance.get("CustomerIpAddress") or "")
        for group in json.loads(config[config.find(b"{") :])["InstanceGroups"]
        for instance in group.get("Instances") or ()
    }
    nodes = [node._replace(hostname=node.hostname or addresses.get(node.instance_id, "")) for node in roster.nodes]
    return remember(target, roster._replace(nodes=numbered(nodes)))


def _login_failure(complaint: str, user: str, node: Node) -> Unreachable:
    if "Bad configuration option" in complaint:
        return Unreachable("this ssh is too old", "install OpenSSH {}.{} or newer".format(*openssh.OLDEST_VERSION))
    if "Permission denied" in complaint:
        return Unreachable(
            f"{node.label} refused the key for {user} even after it was installed",
            "load a key that has a passphrase with `ssh-add`; on the node, only its owner may be able to write to "
            "the home folder and ~/.ssh",
        )
    if "error: " in complaint:  # from our own KnownHostsCommand
        message, _, rest = complaint.partition("error: ")[2].partition("\n")
        return Unreachable(message, rest.partition("fix: ")[2].partition("\n")[0])
    if "Host key verification failed" in complaint:
        return Unreachable(
            f"{node.label} offered a host key that is not among those it reports over SSM",
            "do not log in until you know why; `hp nodes replace` gives a fresh node",
        )
    return Unreachable(
        f"could not reach sshd on {node.label}: {complaint.splitlines()[-1]}",
        "if the node has just started or rebooted, try again in a minute",
    )
