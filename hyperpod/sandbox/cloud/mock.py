"""moto, called in this process."""

import io
import os
import sys
from functools import cache
from typing import Any
from urllib.parse import unquote

from hyperpod.sandbox.cloud.calls import ACCOUNT, Call, Reply

_SETTINGS = {
    "MOTO_ACCOUNT_ID": ACCOUNT,
    "MOTO_DISABLE_GLOBAL_CORS": "true",
    "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
    "MOTO_IAM_LOAD_MANAGED_POLICIES": "true",
}


@cache
def _application() -> Any:
    os.environ.update(_SETTINGS)
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app

    return DomainDispatcherApplication(create_backend_app)


def backend(service: str, region: str = "aws") -> Any:
    """moto's own record of a service. A global service is under the partition's name."""
    _application()
    from moto.backends import get_backend

    return get_backend(service)[ACCOUNT][region]  # type: ignore[call-overload]


def forward(call: Call) -> Reply:
    path, _, query = call.uri.partition("?")
    headers = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in call.headers.items()}
    headers.pop("HTTP_TRANSFER_ENCODING", None)
    headers.pop("HTTP_CONTENT_LENGTH", None)
    environ = {
        "REQUEST_METHOD": call.method,
        "RAW_URI": call.uri,
        "PATH_INFO": unquote(path, "latin-1").replace("\n", " "),  # only for routing, which stops at a newline
        "QUERY_STRING": query,
        "CONTENT_TYPE": headers.pop("HTTP_CONTENT_TYPE", ""),
        "CONTENT_LENGTH": str(len(call.body)),
        "SERVER_NAME": "127.0.0.1",
        "SERVER_PORT": "80",
        "wsgi.url_scheme": "http",
        "wsgi.input": io.BytesIO(call.body),
        "wsgi.errors": sys.stderr,
        **headers,
    }
    started: list[Any] = []
    body = b"".join(_application()(environ, lambda *arguments: started.extend(arguments)))
    return Reply(int(started[0][:3]), {name.lower(): value for name, value in started[1]}, body)
