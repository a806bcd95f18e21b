"""Users: AWS's shared_users.txt, public keys, and the clashes that would break a node."""

import csv
import re
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from hyperpod.config.model import Cluster
from hyperpod.errors import Finding
from hyperpod.names import MOUNT

# Users and groups of the node image. Each user gets a group of the same name, so both kinds clash.
_SYSTEM_NAMES = """
    _apt adm admin audio backup bin cdrom crontab daemon dialout dip disk docker fax floppy games gnats input irc kmem
    kvm list lp lxd mail man messagebus munge mysql netdev news nobody nogroup operator plugdev proxy render root sasl
    shadow slurm src sshd ssm-user sssd staff sudo sync sys syslog tape tty ubuntu users utmp uucp video voice www-data
""".split()  # noqa: SIM905
_NOBODY = (65534, 65535)
_HEADERS = ("uid", "userid", "user_id", "user id", "id")


def default_uid(name: str) -> int:
    """From the name alone: numbering by position would hand files to someone else when the list is edited."""
    return 10_000 + zlib.crc32(name.encode()) % 50_000


def parse_shared_users(text: str, source: str) -> tuple[dict[str, dict[str, Any]], list[Finding]]:
    """Lines of `name,uid[,home]` as entries of the `users` key, by `file:line`."""
    entries: dict[str, dict[str, Any]] = {}
    findings = []
    for number, line in enumerate(text.split("\n"), start=1):
        row = re.split(r"(?:^|\s)#|^sep=.$", line[:4096])[0]  # less a comment, or Excel's note of the delimiter
        delimiter = next((mark for mark in ",;\t" if mark in row), ",")  # none of them can be part of a value
        cells = [cell.strip() for cell in next(csv.reader([row], delimiter=delimiter, skipinitialspace=True), [])]
        while cells and not cells[-1]:
            cells.pop()
        if not cells or (not entries and cells[1:] and cells[1].lower() in _HEADERS):
            continue
        if len(cells) not in (2, 3):
            message = f"{line[:60]!r} is not `name,uid` or `name,uid,home`"
            findings.append(Finding.error(message, "use commas, as in ana,2001,/fsx/ana", f"{source}:{number}"))
            continue
        entry: dict[str, Any] = dict(zip(("name", "uid", "home"), cells, strict=False))
        if cells[1].isascii() and cells[1].isdecimal():
            entry["uid"] = int(cells[1])
        entries[f"{source}:{number}"] = entry
    return entries, findings


def check_users(cluster: Cluster) -> Iterator[Finding]:
    names: dict[str, object] = {}
    uids: dict[int, str] = {}
    for index, user in enumerate(cluster.users):
        where = f"users[{index}]"
        if not user.name or names.get(user.name) == user:
            continue
        if user.name in _SYSTEM_NAMES:
            fix = "remove it: ubuntu is always there" if user.name == "ubuntu" else "choose another name"
            yield Finding.error(f"the nodes already have a user or group {user.name!r}", fix, f"{where}.name")
        elif user.name in names:
            yield Finding.error(f"user {user.name!r} is given twice, differently", "keep one entry", f"{where}.name")
        elif user.uid in uids or user.uid in _NOBODY:
            message = f"{user.name!r} has uid {user.uid}, which belongs to {uids.get(user.uid, 'nobody')!r}"
            yield Finding.error(message, "give the newer user a `uid` of their own", f"{where}.uid")
        names.setdefault(user.name, user)
        uids.setdefault(user.uid, user.name)


def check_homes(cluster: Cluster) -> Iterator[Finding]:
    homes = {PurePosixPath(MOUNT, "ubuntu"): ("ubuntu", "")}  # each one's first owner, and the key that gives it
    for index, user in enumerate(cluster.users):
        if user.name:
            homes.setdefault(PurePosixPath(user.home), (user.name, f"users[{index}].home"))
    for index, user in enumerate(cluster.users):
        home = PurePosixPath(user.home)
        owners = [homes[path][0] for path in (home, *home.parents) if path in homes and homes[path][0] != user.name]
        if user.name and owners:
            message = f"the home of {user.name!r}, {home}, is or lies in the home of {owners[0]!r}"
            yield Finding.error(message, "give each user a folder of their own", f"users[{index}].home")
    for index, link in enumerate(cluster.fsx.links):
        folder = PurePosixPath(MOUNT + link.path)
        for home, (name, key) in homes.items() if link.path and link.export else ():
            hidden = str(folder).startswith(f"{home}/.")  # such as .ssh and .hyperpod
            if hidden or home.is_relative_to(folder):
                part = "part of " if hidden else ""
                message = f"link {link.path} would export {part}the home of {name!r}, private keys and tokens included"
                fix = "keep links and homes side by side; teardown saves the homes anyway"
                yield Finding.error(message, fix, key or f"fsx.links[{index}].path")
                break
