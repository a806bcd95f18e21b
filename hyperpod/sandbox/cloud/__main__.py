"""`python -m hyperpod.sandbox.cloud FOLDER` serves until SIGTERM, and writes its port to FOLDER/port."""

import asyncio
import logging
import os
import signal
import socket
import sys
from pathlib import Path

from aiohttp import web

from hyperpod.sandbox.cloud.front import Front
from hyperpod.sandbox.cloud.mock import backend
from hyperpod.sandbox.cloud.state import Cloud


async def serve(cloud: Cloud, listener: socket.socket) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    runner = web.AppRunner(Front(cloud).application(), access_log=None, auto_decompress=False)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=1024).start()
    (cloud.folder / "port.new").write_text(f"{cloud.port}\n")
    (cloud.folder / "port.new").replace(cloud.folder / "port")
    cloud.later(warm_up, cloud)
    await stopped.wait()


def warm_up(cloud: Cloud) -> None:
    """Load the slow parts of moto while the first client is still starting."""
    for service, region in (("sts", "aws"), ("ec2", "us-east-1"), ("s3", "aws"), ("iam", "aws")):
        with cloud.lock:
            backend(service, region)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    listener = socket.create_server(("127.0.0.1", 0))
    cloud = Cloud(folder, listener.getsockname()[1])
    try:
        asyncio.new_event_loop().run_until_complete(serve(cloud, listener))
    finally:
        (folder / "port").unlink(missing_ok=True)
        cloud.fleet.close()
    os._exit(0)  # held calls would keep their threads, and so the process, alive


if __name__ == "__main__":
    main()
