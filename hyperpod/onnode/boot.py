"""The few lines sent ahead of each request. They find the package on the node's own disk, or ask for it."""

import binascii
import json
import os
import sys


def private_folder() -> "str | None":
    """Not in the home, which may lie on an FSx that is full, hung or about to be saved."""
    folder = f"/var/tmp/hyperpod-kit-{os.getuid()}"
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        status = os.lstat(folder)
    except OSError:
        return None
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o077 else None


def main() -> None:
    request, folder = json.loads(sys.stdin.buffer.readline()), private_folder()
    kept = folder and f"{folder}/{request['digest']}.pyz"
    archive = kept if kept and os.path.exists(kept) else None
    print(json.dumps({"installed": bool(archive)}), flush=True)
    if not archive:  # it runs from memory, so that a full disk costs only time
        import tempfile

        memory = tempfile.TemporaryFile(dir="/dev/shm", buffering=0)  # noqa: SIM115 (until the end)
        memory.write(binascii.a2b_base64(sys.stdin.buffer.readline()))
        archive = f"/proc/self/fd/{memory.fileno()}"
    sys.path.insert(0, archive)
    from hyperpod.onnode import channel

    if kept and archive != kept:
        channel.keep_archive(kept)
    channel.serve(request)


if __name__ == "__main__":
    main()
