"""One LDAP bind over TLS. SSSD only goes quietly offline when it is refused; this says why."""

import io
import socket
import ssl
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from hyperpod.errors import HyperPodError

START_TLS = b"1.3.6.1.4.1.1466.20037"
BUSY_OR_UNAVAILABLE = (51, 52)


def check_bind(uri: str, dn: str, password: str, certificate: Path) -> None:
    """Raises HyperPodError for a refusal, and OSError when the server cannot be reached."""
    url = urlsplit(uri)
    port = url.port or (636 if url.scheme == "ldaps" else 389)
    with socket.create_connection((url.hostname, port), timeout=10) as plain:
        if url.scheme != "ldaps" and _ask(plain, 1, _element(0x77, _element(0x80, START_TLS))):
            raise HyperPodError(f"{uri} does not offer TLS; the password was not sent")
        try:
            secure = ssl.create_default_context(cafile=certificate).wrap_socket(plain, server_hostname=url.hostname)
        except ssl.SSLCertVerificationError as error:
            cause = f"the certificate of {uri} is not trusted ({error.verify_message}); check ldap.ca_certificate"
            raise HyperPodError(cause) from None
        except ssl.SSLEOFError:
            raise
        except ssl.SSLError as error:
            raise HyperPodError(f"TLS with {uri} failed ({error}); check its port and ldap.ca_certificate") from None
        bind = _element(0x02, b"\x03") + _element(0x04, dn.encode()) + _element(0x80, password.encode())
        with secure:
            code = _ask(secure, 2, _element(0x60, bind))
    if code in BUSY_OR_UNAVAILABLE:
        raise ConnectionError(f"LDAP result {code}")
    if code:
        raise HyperPodError(f"{uri} refused {dn} with LDAP result {code}; check ldap.bind_dn and its secret")


def _element(tag: int, content: bytes) -> bytes:
    return bytes([tag, 0x84]) + len(content).to_bytes(4, "big") + content


def _content(stream: IO[bytes]) -> io.BytesIO:
    if len(head := stream.read(2)) < 2:
        raise ConnectionError("the server closed the connection")
    size = head[1] if head[1] < 0x80 else int.from_bytes(stream.read(head[1] & 0x7F), "big")
    return io.BytesIO(stream.read(size))


def _ask(connection: socket.socket, number: int, operation: bytes) -> int:
    """The result code, which is 0 for success."""
    connection.sendall(_element(0x30, _element(0x02, bytes([number])) + operation))
    with connection.makefile("rb") as stream:
        message = _content(stream)
    _content(message)  # its number
    return int.from_bytes(_content(_content(message)).read(), "big")
