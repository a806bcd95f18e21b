"""The few lines sent ahead of each request. They find the package on the node's own disk, or ask for it."""

import binascii
import json
import os
import sys
from contextlib import suppress


def private_folder() -> "str | None":
    """Not in the home, which may lie on an FSx that is full, hung or about to be saved."""
    folder = f"/var/tmp/hyperpod-kit-{os.getuid()}"
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        status = os.lstat(folder)
    except OSError:
        return None
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o077 else None


def nameless_file(content: bytes) -> int:
    """Its descriptor. Memory first, and any one of these may be full."""
    import tempfile

    for place in ("/dev/shm", "/tmp", "/var/tmp", "."):
        with suppress(OSError), tempfile.TemporaryFile(dir=place) as file:
            file.write(content)
            file.flush()
            return os.dup(file.fileno())
    sys.exit("/dev/shm, /tmp, /var/tmp and your home are all full")


def main() -> None:
    request, folder = json.loads(sys.stdin.buffer.readline()), private_folder()
    kept = folder and f"{folder}/{request['digest']}.pyz"
    archive = kept if kept and os.path.exists(kept) else None
    print("\x1e" + json.dumps({"installed": bool(archive)}), flush=True)
    if not archive:
        archive = f"/proc/self/fd/{nameless_file(binascii.a2b_base64(sys.stdin.buffer.readline()))}"
    sys.path.insert(0, archive)
    from hyperpod.onnode import channel

    if kept and archive != kept:
        channel.keep_archive(kept)
    channel.serve(request)


if __name__ == "__main__":
    main()
