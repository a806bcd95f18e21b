"""What the engine runs as `pulumi-resource-aws`: it borrows a provider from the sandbox's plugin server.

The engine starts its plugins again for every preview and update, and a cold provider costs a second each time.
"""

import json
import os
import socket
import sys

SOCKET = "socket"  # in the server's folder, and named relatively because a socket's path is limited to 104 bytes


def main(server_folder: str) -> None:
    caller = {"cwd": os.getcwd(), "aws": {k: v for k, v in os.environ.items() if k.startswith("AWS_")}}
    os.chdir(server_folder)
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(SOCKET)
        except OSError:
            sys.exit("the sandbox is not running\n  fix: hp sandbox start")
        server.sendall(json.dumps(caller).encode() + b"\n")
        print(server.makefile().readline().strip(), flush=True)
        server.recv(1)  # the loan ends when the engine kills this process


if __name__ == "__main__":
    main(sys.argv[1])
