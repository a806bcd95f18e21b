"""`python -m hyperpod.sandbox.plugin FOLDER`: serve a provider to each launcher that asks for one."""

import json
import os
import socketserver
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from pulumi.runtime.proto.provider_pb2_grpc import add_ResourceProviderServicer_to_server

from hyperpod.sandbox.plugin.launcher import SOCKET
from hyperpod.sandbox.plugin.provider import Provider
from hyperpod.sandbox.plugin.shapes import Catalog
from hyperpod.sandbox.plugin.terraform import Pool


def main(folder: Path) -> None:
    os.chdir(folder / "plugin")
    pool, catalog = Pool(folder), Catalog()

    class Loan(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            caller = json.loads(self.rfile.readline())
            provider = Provider(pool, catalog, Path(caller["cwd"]), caller["aws"])
            server = grpc.server(ThreadPoolExecutor(64), options=[("grpc.max_receive_message_length", -1)])
            add_ResourceProviderServicer_to_server(provider, server)
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            try:
                self.wfile.write(b"%d\n" % port)
                self.rfile.read()
            finally:
                provider.release()
                server.stop(grace=None)

    socketserver.ThreadingUnixStreamServer(SOCKET, Loan).serve_forever()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
