"""Running commands on a node. All of them share one SSH login, which stays open for a while after the last."""

import os
import shlex
import subprocess
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from hyperpod.access import openssh
from hyperpod.access.keys import Key, choose_key
from hyperpod.access.lookup import look_up, remember
from hyperpod.access.openssh import socket_folder
from hyperpod.access.roster import Node, NoSuchNode, Roster, hostname_of, numbered
from hyperpod.access.runtime import Arguments, Runtime
from hyperpod.access.ssm import Unreachable
from hyperpod.access.tunnel import Login, check_user, locate, open_tunnel
from hyperpod.errors import HyperPodError
from hyperpod.home import digest, home, locked
from hyperpod.onnode.channel import marked, without_noise
from hyperpod.portable.resources import read_hostnames
from hyperpod.portable.slurm import SLURM_BIN, Slurm, run_slurm
from hyperpod.programs import NoAnswer, complaint
from hyperpod.target import Target

_SSH_FAILED = 255


def shell_line(argv: Sequence[str]) -> str:
    """The one place where a command is quoted. A shell that is not interactive may not have Slurm on its PATH."""
    return f'export PATH="$PATH:{SLURM_BIN}"; {shlex.join(argv)}'


class Connection:
    """Connects on first use, and again after a loss. A command is never sent twice."""

    def __init__(self, target: Target, selector: str | None = None) -> None:
        """`selector` is a group, a role, `group/2`, a Slurm name or an id. By default, where people log in."""
        self.target, self.user, self._selector = target, check_user(target.user), selector

    @property
    def node(self) -> Node:
        return self._place[1]

    @property
    def roster(self) -> Roster:
        return self._place[0]

    @property
    def slurm(self) -> Slurm:
        return Slurm(lambda *args, **kwargs: self.call(run_slurm, *args, **kwargs))

    @property
    def slurm_as_root(self) -> Slurm:
        return Slurm(lambda *args, **kwargs: Runtime(self, sudo=True).call(run_slurm, *args, **kwargs))

    def call(self, function: Callable[Arguments, object], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        """Run a function of hyperpod.onnode there. `Runtime` has the other ways: as root, in time, or streaming."""
        return Runtime(self).call(function, *args, **kwargs)

    def run(
        self, argv: Sequence[str], *, stdin: bytes = b"", check: bool = True, timeout: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            result = subprocess.run(self._marked(argv), input=stdin, capture_output=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"{argv[0]} did not finish on {self.node.label} within {timeout:g} seconds") from None
        self.raise_if_lost(result.returncode)
        if check:
            self.check(result, argv[0])
        return subprocess.CompletedProcess(argv, result.returncode, *map(without_noise, (result.stdout, result.stderr)))

    def popen(self, argv: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """Its output begins at `channel.MARK`. Pass its end to `check`."""
        return subprocess.Popen(self._marked(argv), **options)

    def _marked(self, argv: Sequence[str]) -> list[str]:
        return [*self.ssh_command([]), marked(shell_line(argv))]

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
            result.stderr = without_noise(result.stderr)
            raise HyperPodError(f"{name} failed on {self.node.label}: {complaint(result)}")

    def ssh_command(self, argv: Sequence[str], *, tty: bool = False) -> list[str]:
        login = ["ssh", *self.ssh_options(), "-tt" if tty else "-T", self.node.instance_id]
        return [*login, shell_line(argv)] if argv else login

    def ssh_options(self, **changes: str) -> list[str]:
        """Log in if need be, and return the options with which ssh or scp share that login."""
        if not openssh.is_listening(self._master):
            with locked(f"login-{self._master.name}"):
                self._log_in()
        return openssh.arguments(self._settings() | changes)

    @cached_property
    def _key(self) -> Key:
        return choose_key(self.target.identity)

    @cached_property
    def _place(self) -> tuple[Roster, Node]:
        try:
            return locate(self.target, self._selector)
        except NoSuchNode:
            if not hostname_of(self._selector or ""):
                raise
        roster = with_hostnames(self.target, look_up(self.target))
        return roster, roster.one(self._selector)

    @property
    def _master(self) -> Path:
        owner = digest(os.uname().nodename, home(), self.node.instance_id, self.user, self._key.public)
        return socket_folder() / f"{self.roster.cluster_id}-{owner}"

    def _settings(self, selector: str | None = None) -> dict[str, str]:
        # When the shared login is full (sshd allows ten sessions) or has just died, ssh makes one of its own.
        host = "_" + openssh.literal(selector or self._selector or "")
        return openssh.proxy_settings(self.target, self.roster, host, self._key.file) | {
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
            may_ask = self.target.identity is not None and os.isatty(2)
            host = login.node.instance_id
            said = openssh.start_master(self._settings(host), host, login.host_keys, session, may_ask)
            if not said:
                return
            if "Permission denied" not in said:
                break
            login.host_keys.unlink(missing_ok=True)  # someone removed the key from the node: install it again
        raise _login_failure(said, self.user, self.node)


def with_hostnames(target: Target, roster: Roster) -> Roster:
    """AWS may leave addresses out of its listing. The controller has them all, which saves a call per node."""
    if all(node.hostname for node in roster.nodes if node.running):
        return roster
    controller = Connection(target, "controller")
    addresses = Runtime(controller, timeout=60).call(read_hostnames)
    nodes = [node._replace(hostname=node.hostname or addresses.get(node.instance_id, "")) for node in roster.nodes]
    return remember(target, roster._replace(nodes=numbered(nodes)))


def _login_failure(said: str, user: str, node: Node) -> Unreachable:
    if "Bad configuration option" in said:
        return Unreachable("this ssh is too old", "install OpenSSH {}.{} or newer".format(*openssh.OLDEST_VERSION))
    if "Permission denied" in said:
        return Unreachable(
            f"{node.label} refused the key for {user} even after it was installed",
            "load a key that has a passphrase with `ssh-add`; on the node, only its owner may be able to write to "
            "the home folder and ~/.ssh",
        )
    if "KnownHostsCommand failed" in said:  # above that, our proxy has said why
        return Unreachable(f"could not check the host key of {node.label}:\n{said}")
    if "Host key verification failed" in said:
        return Unreachable(
            f"{node.label} offered a host key that is not among those it reports over SSM",
            "do not log in until you know why; `hp nodes replace` gives a fresh node",
        )
    return Unreachable(
        f"could not reach sshd on {node.label}: {said.splitlines()[-1]}",
        "if the node has just started or rebooted, try again in a minute",
    )
