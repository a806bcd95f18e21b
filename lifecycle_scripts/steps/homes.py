"""Homes on FSx, each with a key pair for SSH between nodes.

Any number of nodes may do this at once, with no lock: each file appears whole, and none is ever replaced.
"""

import os
import pwd
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.files import write_file
from hyperpod.programs import run

from ..node import Node

SKELETON = Path("/etc/skel")
KEY = ".ssh/id_ed25519"


def make_homes(node: Node) -> None:
    for name in ("ubuntu", *(user.name for user in node.settings.users)):
        account = pwd.getpwnam(name)
        # The image's own home for ubuntu sets up its tools' paths.
        skeleton = Path("/home/ubuntu") if name == "ubuntu" and os.path.isdir("/home/ubuntu") else SKELETON
        try:
            make_home(Path(account.pw_dir), account.pw_uid, account.pw_gid, skeleton)
        except (HyperPodError, PermissionError) as error:
            node.warn(f"{name} cannot SSH between nodes: {error}")


def make_home(home: Path, uid: int, gid: int, skeleton: Path = SKELETON) -> None:
    if is_new := not home.exists():
        home.mkdir(parents=True, exist_ok=True)
    # An empty folder of root's was made a moment ago by another node, or by one that died.
    if home.stat().st_uid == 0 and not os.listdir(home):
        os.chown(home, uid, gid)
        is_new = True
    if (owner := home.stat().st_uid) != uid:
        raise HyperPodError(f"{home} belongs to uid {owner}, not {uid}, and was left as it is")
    if is_new:
        names = (".bashrc", ".profile", ".bash_logout", ".ssh/authorized_keys")
        files = {name: (skeleton / name).read_bytes() for name in names if (skeleton / name).is_file()}
        with acting_as(uid, gid):
            (home / ".ssh").mkdir(0o700, exist_ok=True)
            for name, data in files.items():
                add_file(home / name, data, 0o644)
    if not os.path.lexists(home / f"{KEY}.pub"):
        _make_key(home / KEY, uid, gid)


def _make_key(key: Path, uid: int, gid: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "key")
        run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "between nodes", "-f", draft])
        private, public = draft.read_bytes(), draft.with_suffix(".pub").read_bytes()
        with acting_as(uid, gid):
            key.parent.mkdir(0o700, exist_ok=True)
            add_file(key, private, 0o600)
            winner = key.read_bytes()
        if winner != private:
            draft.write_bytes(winner)
            public = run(["ssh-keygen", "-y", "-P", "", "-f", draft]).encode()
    with acting_as(uid, gid):
        add_file(key.with_suffix(".pub"), public, 0o644)


def add_file(path: Path, data: bytes, mode: int) -> None:
    with suppress(FileExistsError):
        write_file(path, data, mode, overwrite=False)


@contextmanager
def acting_as(uid: int, gid: int) -> Iterator[None]:
    """Root must not follow the links that a user may have put in their home."""
    before = os.geteuid(), os.getegid()
    os.setegid(gid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(before[0])
        os.setegid(before[1])


if __name__ == "__main__":  # PAM runs this when someone from the directory logs in
    user = pwd.getpwnam(os.environ["PAM_USER"])
    if os.environ["PAM_TYPE"] == "open_session":
        make_home(Path(user.pw_dir), user.pw_uid, user.pw_gid)
