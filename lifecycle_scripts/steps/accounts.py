"""The users' accounts, with the same uid and gid on every node.

The account files are written directly: `useradd` would rewrite all four for each user, and `usermod` refuses to
move the home of `ubuntu` while it has a process.
"""

import fcntl
import re
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.files import read_file

from ..host import ensure_file
from ..node import Node
from ..settings import MOUNT, User

ETC = Path("/etc")
OURS = "hyperpod-kit user"  # in the comment field
UBUNTU_HOME = MOUNT / "ubuntu"

Table = dict[str, list[str]]  # the fields of each line, by name


def add_accounts(node: Node) -> None:
    with open(ETC / ".pwd.lock", "w") as lock:  # the lock of lckpwdf(3)
        fcntl.lockf(lock, fcntl.LOCK_EX)
        names = ("group", "gshadow", "shadow", "passwd")
        tables = {name: parse_table(read_file(ETC / name)) for name in names}
        for name, table in with_users(tables, node.settings.users).items():
            text = "".join(":".join(fields) + "\n" for fields in table.values())
            ensure_file(ETC / name, text, (ETC / name).stat().st_mode & 0o777)
    ensure_file(ETC / "login.defs", with_numbers_apart(read_file(ETC / "login.defs")))


def with_numbers_apart(login_defs: str) -> str:
    """`useradd`, which the SSM agent runs, takes the highest uid plus one: just what the next listed user wants."""
    return re.sub(r"(?m)^([UG]ID_MIN\s+)\d+", r"\g<1>59000", login_defs)


def parse_table(text: str) -> Table:
    return {line.split(":")[0]: line.split(":") for line in text.splitlines() if line}


def with_users(old: dict[str, Table], users: list[User]) -> dict[str, Table]:
    """Someone who is no longer listed cannot log in, but keeps their name, so that their jobs run on."""
    tables = {name: {key: list(fields) for key, fields in table.items()} for name, table in old.items()}
    passwd, group, shadow = tables["passwd"], tables["group"], tables["shadow"]
    wanted = {user.uid: user.name for user in users}
    ours = {name for name, fields in passwd.items() if fields[4:5] == [OURS]}
    for name in ours - set(wanted.values()):
        shadow[name][7] = "1"  # expired
        if int(passwd[name][2]) in wanted:
            for table in tables.values():
                table.pop(name, None)
    for kind, table in (("user", passwd), ("group", group)):
        _refuse_clashes(kind, {name: fields for name, fields in table.items() if name not in ours}, users)
    for name, uid, home, _ in users:
        shell = passwd[name][6] if name in passwd else "/bin/bash"
        passwd[name] = [name, "x", str(uid), str(uid), OURS, home, shell]
        group.setdefault(name, [name, "x", "", ""])[2] = str(uid)
        shadow.setdefault(name, [name, "*", *[""] * 7])[7] = ""
        tables["gshadow"].setdefault(name, [name, "!", "", ""])
    passwd["ubuntu"][5] = str(UBUNTU_HOME)
    if "docker" in group:  # it is as good as root, so only for the user who has sudo anyway
        group["docker"][3] = ",".join(dict.fromkeys(filter(None, [*group["docker"][3].split(","), "ubuntu"])))
    return tables


def _refuse_clashes(kind: str, table: Table, users: list[User]) -> None:
    by_number = {fields[2]: name for name, fields in table.items() if len(fields) > 2}
    for user in users:
        holder = user.name if user.name in table else by_number.get(str(user.uid))
        if holder and (holder, table[holder][2]) != (user.name, str(user.uid)):
            raise HyperPodError(
                f"user {user.name} (uid {user.uid}) clashes with this node's {kind} {holder} ({table[holder][2]}); "
                "choose another name or uid in the cluster file"
            )
