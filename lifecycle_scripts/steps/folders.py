"""The folders that everyone may write in: the links', /fsx/results and /fsx/images."""

import os
import pwd
import stat
from pathlib import Path

from ..node import Node
from ..settings import MOUNT, Settings, load_settings
from ..systemd import every_minute

SHARED = 0o1777


def share_folders(node: Node) -> None:
    share(node.settings)
    # The cluster does not wait for its links, and a link that comes later may hand its folder to root.
    every_minute("hyperpod-kit-folders", "Keep linked folders writable", "steps.folders", node.settings.fsx_is_ours)


def share(settings: Settings) -> None:
    ubuntu = pwd.getpwnam("ubuntu")
    for name in settings.shared_folders:
        share_folder(MOUNT / name.lstrip("/"), ubuntu.pw_uid, ubuntu.pw_gid, settings.fsx_is_ours)


def share_folder(folder: Path, uid: int, gid: int, may_change: bool) -> None:
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        found = folder.lstat()
        # Once it is not root's, its mode is someone's choice.
        if not may_change or found.st_uid != 0 or not stat.S_ISDIR(found.st_mode):
            return
    folder.chmod(SHARED)
    # The root of the file system holds the homes, and its owner could rename them.
    if folder != MOUNT:
        os.chown(folder, uid, gid)


if __name__ == "__main__":
    share(load_settings())
