"""From a node's name to an SSM session that ends at its sshd, with each side knowing the other's key."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hyperpod.access import ssm
from hyperpod.access.keys import Key, public_keys
from hyperpod.access.lookup import look_up_for, remembered
from hyperpod.access.roster import Node, NoSuchNode, Roster
from hyperpod.errors import HyperPodError, UsageError
from hyperpod.files import write_file
from hyperpod.home import digest, folder, locked
from hyperpod.target import Target

# Runs as the user, so that root never writes through a link in someone's home.
_AUTHORIZE = (
    "umask 077; cd || exit; mkdir -p .ssh && exec 9>>.ssh/authorized_keys || exit; flock -w 10 9 2>/dev/null; "
    'grep -q "^$1" .ssh/authorized_keys && exit; '
    'test -z "$(tail -c 1 .ssh/authorized_keys)" || echo >&9; echo "$1 hyperpod-kit" >&9'
)
# A session is root's unless the account has turned on Run As.
_ENROL = (
    'home=$(getent passwd "$1" | cut -d: -f6); test -n "$home" || { echo "there is no user $1"; exit 1; }; '
    'case $(id -un) in "$1") HOME=$home sh -c "$3" sh "$2";; root) su -s /bin/sh -c "$3" -- "$1" sh "$2";; '
    '*) sudo -n su -s /bin/sh -c "$3" -- "$1" sh "$2";; esac && cut -d" " -f1,2 /etc/ssh/ssh_host_*_key.pub'
)


class Login(NamedTuple):
    """One account on one node, with the key that opens it."""

    roster: Roster
    node: Node
    user: str
    key: Key

    @property
    def host_keys(self) -> Path:
        """The node's keys, as learned over SSM. That the file exists also records that the user's key is installed."""
        name = f"{self.node.instance_id}.{digest(self.user, self.key.public)}"
        return folder("clusters", self.roster.cluster_id) / name


def check_user(user: str) -> str:
    if not re.fullmatch(r"\w[\w.@-]*", user, re.ASCII):
        raise UsageError(f"{user!r} is not a user name", "use letters, digits and . _ @ -")
    return user


def locate(target: Target, selector: str | None) -> tuple[Roster, Node]:
    """From the last lookup if all was settled then; otherwise from AWS."""
    roster = remembered(target)
    if roster and roster.status == "InService":
        with suppress(NoSuchNode):
            node = roster.one(selector)
            login_was_starting = selector is None and roster.one("login") != node
            if node.running and not login_was_starting:
                return roster, node
    roster = look_up_for(target, selector)
    return roster, roster.one(selector)


def open_tunnel(target: Target, selector: str | None, login: Login) -> tuple[Login, ssm.Session]:
    """If the node is gone, replaced or in a cluster made anew, turn to whichever now has its name."""
    try:
        return login, _open(target, login)
    except ssm.Offline:
        raise
    except (ssm.Unreachable, ssm.Denied) as error:  # a policy may name the new cluster alone
        roster = look_up_for(target, selector)
        node = roster.one(selector)
        if node.instance_id == login.node.instance_id:
            if node.running and login.node.running:
                raise
            if not node.running:
                raise ssm.not_connected(node) from error
    login = login._replace(roster=roster, node=node)
    return login, _open(target, login)


def _open(target: Target, login: Login) -> ssm.Session:
    with locked(f"enrol-{digest(login.roster.arn, login.node.instance_id)[:2]}"):
        if not login.host_keys.exists():
            enrol(target, login)
    return ssm.start_ssh(target.aws, login.roster, login.node)


def enrol(target: Target, login: Login) -> None:
    """Install the user's public key unless it is there, and learn the node's host keys: one session."""
    fix = "choose another account with --user, or add it under `users` in the cluster file and run `hp up`"
    if not login.node.running:
        fix = "try again once the node has finished booting"
    arguments = login.user, login.key.public, _AUTHORIZE
    output = ssm.run_script(target.aws, login.roster, login.node, _ENROL, *arguments, fix=fix)
    keys = public_keys(output)
    if not keys:
        raise HyperPodError(f"{login.node.label} has no SSH host key", "try again once the node has finished booting")
    write_file(login.host_keys, "".join(f"* {key}\n" for key in keys))


def learned_host_keys(roster: Roster) -> dict[str, str]:
    """The newest known_hosts lines of each instance that was ever reached over SSM."""
    files = sorted(folder("clusters", roster.cluster_id).glob("i-*"), key=lambda path: path.stat().st_mtime_ns)
    return {path.stem: path.read_text() for path in files}
