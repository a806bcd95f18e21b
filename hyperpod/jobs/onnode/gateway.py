"""The few lines sent with each request. They hand it to the archive, which is sent only when it is missing."""

import json
import os
import signal
import sys


def main() -> None:
    # A dropped connection must not stop a submission between sbatch and the record of it.
    signal.signal(signal.SIGHUP, lambda *_: None)
    request = json.load(sys.stdin)
    archive = os.path.expanduser(f"~/.hyperpod/lib/{request['digest']}.pyz")
    if "archive" in request:
        os.makedirs(os.path.dirname(archive), exist_ok=True)
        with open(f"{archive}.{os.getpid()}", "wb") as file:
            file.write(bytes.fromhex(request["archive"]))
        os.replace(file.name, archive)
    elif not os.path.exists(archive):
        print(json.dumps({"missing": True}))
        return
    sys.path.insert(0, archive)
    from hyperpod.jobs.onnode.requests import answer

    print(json.dumps(answer(request["verb"], request["arguments"])))


if __name__ == "__main__":
    main()
