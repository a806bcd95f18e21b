"""The few lines sent with each request. They hand it to the archive, which is sent only when it is missing."""

import json
import os
import signal
import sys


def install(archive: str, content: bytes) -> None:
    """With bytecode for this Python, or every request would compile its modules again. Another Python ignores it."""
    import marshal
    import zipfile
    from importlib.util import MAGIC_NUMBER

    os.makedirs(os.path.dirname(archive), exist_ok=True)
    with open(f"{archive}.{os.urandom(4).hex()}", "w+b") as file:
        file.write(content)
        with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as packed:
            header = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # PEP 552: not checked against its source
            for name in packed.namelist():
                packed.writestr(f"{name}c", header + marshal.dumps(compile(packed.read(name), name, "exec")))
    os.replace(file.name, archive)


def main() -> None:
    # A dropped connection must not stop a submission between sbatch and the record of it.
    signal.signal(signal.SIGHUP, lambda *_: None)
    request = json.load(sys.stdin)
    archive = os.path.expanduser(f"~/.hyperpod/lib/{request['digest']}.pyz")
    if "archive" in request:
        install(archive, bytes.fromhex(request["archive"]))
    elif not os.path.exists(archive):
        print(json.dumps({"missing": True}))
        return
    sys.path.insert(0, archive)
    from hyperpod.onnode.jobs.requests import answer

    print(json.dumps(answer(request["verb"], request["arguments"])))


if __name__ == "__main__":
    main()
