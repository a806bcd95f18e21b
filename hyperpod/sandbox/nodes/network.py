"""Sockets in a node's network, held by a process of the host. Nothing else joins the two networks."""

import contextlib
import ctypes
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LOOPBACK = "127.0.0.1"
_CLONE_NEWNET = 0x40000000


def socket_in(namespace: Path) -> socket.socket:
    def enter_and_open() -> socket.socket:
        with namespace.open() as handle:
            if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")
        return socket.socket()

    # A socket stays in the namespace where it was made; the thread that went there ends with the pool.
    with ThreadPoolExecutor(1) as pool:
        opened = pool.submit(enter_and_open).result()
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return opened


class Listener:
    """Answers a loopback port inside a node, one thread to a connection."""

    def __init__(self, namespace: Path, port: int, answer: Callable[[socket.socket], None]) -> None:
        self._answer = answer
        self._socket = socket_in(namespace)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind((LOOPBACK, port))
        self._socket.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)  # close alone would not wake accept
        self._socket.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            self._answer(connection)


def relay_to_host(namespace: Path, port: int) -> Listener:
    """Make the host's 127.0.0.1:port answer at the same address inside a node."""

    def relay(inside: socket.socket) -> None:
        with socket.create_connection((LOOPBACK, port)) as outside:
            outside.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = threading.Thread(target=_pour, args=(inside, outside), daemon=True)
            requests.start()
            _pour(outside, inside)
            requests.join()

    return Listener(namespace, port, relay)


def _pour(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
