"""The folders that everyone may write in: the links', /fsx/results and /fsx/images.

The cluster does not wait for its links, and a link that is finished later may hand its folder back to root. So a
timer mends each new folder for as long as a link can take. After that, its owner and mode are someone's choice.
"""

import os
import pwd
import stat
import time
from contextlib import suppress

from ..node import Node
from ..settings import MOUNT, Report
from ..systemd import every_minute

SHARED = 0o1777
LINK_SECONDS = 3 * 3600


def share_folders(node: Node) -> None:
    for name in node.settings.shared_folders:
        folder = MOUNT / name.lstrip("/")
        if not os.path.lexists(folder) or node.settings.fsx_is_ours:
            with suppress(FileExistsError):
                folder.mkdir(parents=True)
            node.report.shared_since.setdefault(name, time.time())
    mend(node.report.shared_since)
    every_minute("hyperpod-kit-folders", "Keep new linked folders writable", "steps.folders", wanted=True)


def mend(shared_since: dict[str, float]) -> None:
    for name, since in shared_since.items():
        folder = MOUNT / name.lstrip("/")
        if time.time() - since < LINK_SECONDS and os.path.lexists(folder):
            found = folder.lstat()
            if found.st_uid == 0 and stat.S_ISDIR(found.st_mode):
                folder.chmod(SHARED)
                os.chown(folder, *pwd.getpwnam("ubuntu")[2:4])


if __name__ == "__main__":
    mend(Report.load().shared_since)
