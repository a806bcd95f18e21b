"""S3 refuses a body that does not match its checksum, and gives every object one. moto does neither."""

import base64
import hashlib
import io
from collections.abc import Callable
from dataclasses import replace

from awscrt import checksums

from hyperpod.sandbox.cloud.calls import AwsError, Call

_DIGESTS: dict[str, Callable[[bytes], bytes]] = {
    "crc32": lambda body: checksums.crc32(body).to_bytes(4),
    "crc32c": lambda body: checksums.crc32c(body).to_bytes(4),
    "crc64nvme": lambda body: checksums.crc64nvme(body).to_bytes(8),
    "sha1": lambda body: hashlib.sha1(body).digest(),
    "sha256": lambda body: hashlib.sha256(body).digest(),
}


def verified(call: Call) -> Call:
    """The upload in its plainest form, with its checksum where moto looks for it."""
    headers, body = dict(call.headers), call.body
    signed = headers.pop("x-amz-content-sha256", "")
    if signed.startswith("STREAMING-"):
        body, trailers = _unchunk(body)
        encodings = [name for name in headers.pop("content-encoding", "").split(",") if name.strip() != "aws-chunked"]
        headers |= trailers | ({"content-encoding": ",".join(encodings)} if any(encodings) else {})
    elif len(signed) == 64 and signed != hashlib.sha256(body).hexdigest():
        raise AwsError("XAmzContentSHA256Mismatch", "The provided 'x-amz-content-sha256' header does not match.")
    if "content-md5" in headers and headers["content-md5"] != base64.b64encode(hashlib.md5(body).digest()).decode():
        raise AwsError("BadDigest", "The Content-MD5 you specified did not match what we received.")
    algorithm = next((name for name in _DIGESTS if f"x-amz-checksum-{name}" in headers), "crc64nvme")
    actual = base64.b64encode(_DIGESTS[algorithm](body)).decode()
    if headers.setdefault(f"x-amz-checksum-{algorithm}", actual) != actual:
        raise AwsError("BadDigest", f"The {algorithm.upper()} you specified did not match the calculated checksum.")
    return replace(call, headers=headers | {"x-amz-sdk-checksum-algorithm": algorithm.upper()}, body=body)


def _unchunk(body: bytes) -> tuple[bytes, dict[str, str]]:
    stream, chunks = io.BytesIO(body), []
    while size := int(stream.readline().partition(b";")[0], 16):
        chunks.append(stream.read(size))
        stream.readline()
    trailers = (line.partition(":") for line in stream.read().decode().split())
    return b"".join(chunks), {name.lower(): value for name, _, value in trailers}
