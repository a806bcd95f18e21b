"""Entries that let plain ssh, scp, rsync and editors reach a cluster. The user's own file gains one line."""

import glob
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from hyperpod.access import openssh
from hyperpod.access.keys import choose_key
from hyperpod.access.lookup import forget_lookups, look_up, sightings
from hyperpod.access.roster import Roster
from hyperpod.access.tunnel import check_user
from hyperpod.errors import HyperPodError
from hyperpod.files import write_file
from hyperpod.home import folder, locked
from hyperpod.target import Target

_HOST_LINE = re.compile(r"^[ \t]*host[ \t=]+(.*)", re.IGNORECASE | re.MULTILINE)


class HostEntry(NamedTuple):
    hosts: list[str]  # the cluster's own first
    path: Path
    text: str


def user_config() -> Path:
    return Path(os.environ.get("HP_SSH_CONFIG") or "~/.ssh/config").expanduser()


def include_line() -> str:
    return f"Include {openssh.quoted(glob.escape(str(folder('ssh'))) + '/*.conf')}"


def plan_entry(target: Target) -> HostEntry:
    """No instance id is written: the node is looked up at each connection."""
    roster = look_up(target)
    path = _entry_path(roster.name, roster.region, roster.account)
    others = [other for other in folder("ssh").glob("*.conf") if other != path]
    taken = {host.lower() for file in (user_config(), *others) for host in _hosts_in(file)}
    alias = next(iter(_hosts_in(path)), None) or choose_alias(roster, taken)
    names = dict.fromkeys(["controller", *(node.group for node in roster.nodes)])
    hosts = [alias, *(f"{alias}_{name}" for name in names)]  # editors offer only the hosts that are spelt out
    key = choose_key(target.identity)
    settings = {"User": check_user(target.user), **openssh.proxy_settings(target, roster, "%n", key.file)}
    lines = [
        "# Written by `hp ssh-config`, which will overwrite any edit.",
        f"Host {' '.join(hosts)} {alias}_*",
        *(f"  {name} {value}" for name, value in settings.items()),
    ]
    return HostEntry(hosts, path, "\n".join(lines) + "\n")


def choose_alias(roster: Roster, taken: Collection[str]) -> str:
    """The shortest name that, with its nodes' names, hides no host that is there already."""
    parts = (roster.name, roster.region, roster.account)
    for alias in (".".join(parts[:length]) for length in (1, 2, 3)):
        if not any(host.partition("_")[0] == alias.lower() for host in taken):
            return alias
    raise HyperPodError(f"{user_config()} already has a host {alias}", "remove or rename it")


def write_entry(entry: HostEntry) -> None:
    with locked("ssh-config"):
        write_file(entry.path, entry.text)
        _edit_user_config(include=True)


def remove_entry(name: str, region: str, account: str) -> None:
    with locked("ssh-config"):
        _entry_path(name, region, account).unlink(missing_ok=True)
        if not any(folder("ssh").glob("*.conf")):
            _edit_user_config(include=False)


def forget(target: Target) -> None:
    """After teardown: close the open logins, and drop the cluster's entry, host keys and lookups."""
    place = target.region, target.aws.account
    gone = [seen for seen in sightings(target.name) if (seen.region, seen.account) == place]
    for roster in gone:
        openssh.close_masters(roster.cluster_id)
        shutil.rmtree(folder("clusters", roster.cluster_id))
    forget_lookups(target.name, {roster.arn for roster in gone})
    remove_entry(target.name, *place)


def with_include(config: bytes, line: bytes, include: bool) -> bytes:
    """The line goes first, since below a `Host` it would belong to that host alone."""
    lines = config.splitlines(keepends=True)
    rest = [kept for kept in lines if kept.strip() != line]
    if include:
        return config if rest != lines else line + b"\n" + config
    return b"".join(rest)


def _edit_user_config(include: bool) -> None:
    path = user_config()
    before = path.read_bytes() if path.exists() else b""
    after = with_include(before, include_line().encode(), include)
    if after != before:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file(path.resolve(), after)


def _entry_path(name: str, region: str, account: str) -> Path:
    return folder("ssh") / f"{name}.{region}.{account}.conf"


def _hosts_in(path: Path) -> list[str]:
    text = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
    return [host.strip('"') for line in _HOST_LINE.findall(text) for host in line.split()]
