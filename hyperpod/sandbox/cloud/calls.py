"""One request to AWS, whatever its protocol, and its reply."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

from hyperpod.sandbox.cloud.models import s3_operation

ACCOUNT = "123456789012"
Json = dict[str, Any]

_CREDENTIAL = re.compile(r"([^=/\s]+)/\d{8}/([\w-]+)/([\w-]+)/aws4_request")
_SERVICE_OF_SIGNING_NAME = {"monitoring": "cloudwatch"}


class AwsError(Exception):
    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(code, message)
        self.code, self.message, self.status = code, message, status


def invalid(message: str) -> AwsError:
    return AwsError("ValidationException", message)


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes = b""


@dataclass
class Call:
    method: str
    uri: str  # the path and query, still percent-encoded
    headers: Mapping[str, str]  # names in lower case
    body: bytes
    caller: str = ""  # the access key
    region: str = "us-east-1"
    service: str = "s3"  # as IAM spells it
    operation: str = ""
    protocol: str = "xml"
    params: Json = field(default_factory=dict)  # flat for the query protocols; for S3: Bucket, Key and the query

    @property
    def action(self) -> str:
        return f"{self.service}:{self.operation}"

    def arn(self, resource: str) -> str:
        return f"arn:aws:{self.service}:{self.region}:{ACCOUNT}:{resource}"


def read_call(method: str, uri: str, headers: Mapping[str, str], body: bytes) -> Call:
    call = Call(method, uri, headers, body)
    path, _, query_text = uri.partition("?")
    query = dict(parse_qsl(query_text, keep_blank_values=True))
    if signed := _CREDENTIAL.search(headers.get("authorization") or query.get("X-Amz-Credential", "")):
        call.caller, call.region, name = signed.groups()
        call.service = _SERVICE_OF_SIGNING_NAME.get(name, name)
    if call.service == "s3" and path.startswith("/v20180820/"):
        call.operation = {"GET": "ListTagsForResource", "POST": "TagResource"}.get(method, "UntagResource")
    elif call.service == "s3":
        bucket, _, key = unquote(path[1:]).partition("/")
        call.operation = s3_operation(method, bool(bucket) + bool(key), query, headers)
        call.params = {**query, "Bucket": bucket, "Key": key}
    elif target := headers.get("x-amz-target"):
        call.protocol, call.operation = "json", target.rpartition(".")[2]
        call.params = _read_json(body)
    elif "smithy-protocol" in headers:
        call.operation = path.rpartition("/")[2]
    else:
        call.params = query | dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        call.protocol, call.operation = "ec2" if call.service == "ec2" else "query", call.params.get("Action", "")
    return call


def _read_json(body: bytes) -> Any:
    """None, which no model accepts, for a body that is not JSON."""
    try:
        return json.loads(body or b"{}")
    except ValueError:
        return None


def json_reply(value: Json, status: int = 200) -> Reply:
    return Reply(status, {"Content-Type": "application/x-amz-json-1.1"}, json.dumps(value).encode())


def xml_reply(text: str, status: int = 200) -> Reply:
    return Reply(status, {"Content-Type": "text/xml"}, text.encode())


def error_reply(call: Call, error: AwsError) -> Reply:
    if call.protocol == "json":
        return json_reply({"__type": error.code, "Message": error.message}, error.status)
    text = f"<Error><Code>{error.code}</Code><Message>{escape(error.message)}</Message></Error>"
    envelope = {"ec2": "<Response><Errors>{}</Errors></Response>", "query": "<ErrorResponse>{}</ErrorResponse>"}
    return xml_reply(envelope.get(call.protocol, "{}").format(text), error.status)


def denied(call: Call, who: str, action: str, resource: str = "*") -> AwsError:
    code = {"json": "AccessDeniedException", "ec2": "UnauthorizedOperation"}.get(call.protocol, "AccessDenied")
    message = f"User: {who} is not authorized to perform: {action} on resource: {resource}"
    return AwsError(code, message, 400 if call.protocol == "json" else 403)


def throttled(call: Call) -> AwsError:
    code, status = {
        "json": ("ThrottlingException", 400),
        "query": ("Throttling", 400),
        "ec2": ("RequestLimitExceeded", 503),
        "xml": ("SlowDown", 503),
    }[call.protocol]
    return AwsError(code, "Rate exceeded", status)


def page(call: Call, key: str, items: Sequence[Any]) -> Json:
    """Even a short listing takes two pages, so that a client which reads only the first is found out."""
    token = call.params.get("NextToken") or "0"
    if not token.isdigit():
        raise invalid(f"Invalid NextToken: {token}")
    start = int(token)
    end = start + min(int(call.params.get("MaxResults", 100)), max(1, (len(items) + 1) // 2))
    return {key: list(items[start:end])} | ({"NextToken": f"{end:08}"} if end < len(items) else {})
