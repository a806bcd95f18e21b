"""An S3 endpoint for timing clients: TLS on loopback, a fixed delay for each request, and an optional cap on PUTs.

It has to cost far less CPU than any client, so it keeps names, sizes and metadata but no bodies. A GET is answered
from the file of the same path under --files. Run as a program, it prints its port.
"""

import argparse
import asyncio
import base64
import bisect
import functools
import hashlib
import itertools
import json
import re
import ssl
import time
from collections import Counter
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote

import uvloop
from awscrt.checksums import crc64nvme

KEPT_HEADERS = re.compile(rb"\r\n(x-amz-(?:meta-|checksum-crc64nvme)[^\r]*)", re.IGNORECASE)
SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


class Store:
    def __init__(self, files: Path, delay: float) -> None:
        self.files, self.delay = files, delay
        self.objects: dict[str, tuple[int, str, int, bytes]] = {}  # size, ETag, time, headers
        self.uploads: dict[str, list] = {}
        self.counts: Counter[str] = Counter()
        self.numbers = itertools.count()
        self.sorted: list[str] | None = None
        self.rows: dict[str, str] = {}
        self.cap = self.tokens = self.filled = 0.0

    def admits_put(self) -> bool:
        """A token bucket that holds a tenth of a second's worth."""
        if not self.cap:
            return True
        now = time.monotonic()
        self.tokens, self.filled = min(self.tokens + (now - self.filled) * self.cap, self.cap / 10), now
        admitted = self.tokens >= 1
        self.tokens -= admitted
        return admitted

    def answer(self, method: str, target: str, headers: dict[str, str], head: bytes, size: int) -> tuple:
        path, _, query_text = target.partition("?")
        query = dict(parse_qsl(query_text, keep_blank_values=True)) if query_text else {}
        key = unquote(path[1:].partition("/")[2])
        if path == "/_control":
            return 200, b"", self.control(query)
        self.counts[method] += 1
        if method == "PUT" and key:
            if not self.admits_put():
                self.counts["throttled"] += 1
                return 503, b"", SLOW_DOWN
            return self.put(key, query, headers, head, int(headers.get("x-amz-decoded-content-length", size)))
        if method == "POST":
            return 200, b"", self.multipart(key, query, head).encode()
        if not key:
            return (
                200,
                b"",
                (self.listing(query) if "uploads" not in query else "<ListMultipartUploadsResult/>").encode(),
            )
        if method in ("GET", "HEAD") and key in self.objects:
            return self.get(method, key, headers)
        return 404, b"", b"" if method == "HEAD" else b"<Error><Code>NoSuchKey</Code></Error>"

    def control(self, query: dict[str, str]) -> bytes:
        """Report, and then forget the counts and whatever is under the prefix `drop`."""
        keys = [key for key in self.objects if key.startswith(query["prefix"]) and not key.endswith("/")]
        report = {"files": len(keys), "bytes": sum(self.objects[key][0] for key in keys), **self.counts}
        self.cap = float(query.get("cap", 0))
        self.counts.clear()
        if "drop" in query:
            self.objects = {key: value for key, value in self.objects.items() if not key.startswith(query["prefix"])}
            self.sorted, self.rows = None, {}
        return json.dumps(report).encode()

    def put(self, key: str, query: dict[str, str], headers: dict[str, str], head: bytes, size: int) -> tuple:
        md5 = headers.get("content-md5")  # rclone compares the ETag with what it sent
        etag = base64.b64decode(md5).hex() if md5 else f"{next(self.numbers):032x}-1"
        if "uploadId" in query:
            self.uploads[query["uploadId"]][1][int(query["partNumber"])] = size, etag
        else:
            self.keep(key, size, etag, head)
        return 200, f'ETag: "{etag}"\r\n'.encode(), b""

    def keep(self, key: str, size: int, etag: str, head: bytes) -> None:
        self.objects[key] = size, etag, int(time.time()), b"".join(h + b"\r\n" for h in KEPT_HEADERS.findall(head))
        self.sorted = None
        self.rows.pop(key, None)

    def multipart(self, key: str, query: dict[str, str], head: bytes) -> str:
        if "uploads" in query:
            self.uploads[number := str(next(self.numbers))] = [head, {}]
            return f"<InitiateMultipartUploadResult><UploadId>{number}</UploadId></InitiateMultipartUploadResult>"
        first, parts = self.uploads.pop(query["uploadId"])
        digests = b"".join(bytes.fromhex(parts[number][1][:32]) for number in sorted(parts))
        etag = f"{hashlib.md5(digests).hexdigest()}-{len(parts)}"
        self.keep(key, sum(size for size, _ in parts.values()), etag, first)
        return f'<CompleteMultipartUploadResult><ETag>"{etag}"</ETag></CompleteMultipartUploadResult>'

    def get(self, method: str, key: str, headers: dict[str, str]) -> tuple:
        size, etag, written, kept = self.objects[key]
        file, first, last, status = self.files / key.partition("/")[2], 0, size - 1, 200
        extra = f'ETag: "{etag}"\r\nLast-Modified: {http_date(written)}\r\nAccept-Ranges: bytes\r\n'
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("range", "")):
            first, last, status = int(wanted[1]), min(int(wanted[2] or last), last), 206
            extra += f"Content-Range: bytes {first}-{last}/{size}\r\n"
        if "x-amz-checksum-mode" in headers and not wanted and size and b"crc64" not in kept:
            extra += f"x-amz-checksum-crc64nvme: {checksum_of(file)}\r\n"  # it came in a trailer
        if method == "HEAD" or not size:
            return status, extra.encode() + kept, b"", last + 1 - first
        with open(file, "rb", buffering=0) as content:
            content.seek(first)
            return status, extra.encode() + kept, content.read(last + 1 - first)

    def listing(self, query: dict[str, str]) -> str:
        if self.sorted is None:
            self.sorted = sorted(self.objects)
        keys, prefix, limit = self.sorted, query.get("prefix", ""), min(int(query.get("max-keys", 1000)), 1000)
        after = query.get("continuation-token") or query.get("start-after") or query.get("marker", "")
        index = max(bisect.bisect_right(keys, after), bisect.bisect_left(keys, prefix))
        end, rows = bisect.bisect_left(keys, prefix + "\U0010ffff"), []
        while index < end and len(rows) < limit:
            after = keys[index]
            if "delimiter" in query and query["delimiter"] and (slash := after.find("/", len(prefix))) >= 0:
                rows.append(f"<CommonPrefixes><Prefix>{quote(after[: slash + 1])}</Prefix></CommonPrefixes>")
                index = bisect.bisect_left(keys, after[: slash + 1] + "\U0010ffff")
                after = keys[index - 1]
            else:
                rows.append(self.rows.get(after) or self.row(after))
                index += 1
        more = f"<NextContinuationToken>{after}</NextContinuationToken><NextMarker>{after}</NextMarker>" * (index < end)
        truncated = f"<IsTruncated>{str(index < end).lower()}</IsTruncated><KeyCount>{len(rows)}</KeyCount>"
        return f"<ListBucketResult>{truncated}{more}{''.join(rows)}</ListBucketResult>"

    def row(self, key: str) -> str:
        size, etag, written, _ = self.objects[key]
        self.rows[key] = (
            f"<Contents><Key>{quote(key)}</Key><LastModified>{iso_date(written)}</LastModified>"
            f"<ETag>&quot;{etag}&quot;</ETag><ChecksumAlgorithm>CRC64NVME</ChecksumAlgorithm>"
            f"<ChecksumType>FULL_OBJECT</ChecksumType><Size>{size}</Size><StorageClass>STANDARD</StorageClass></Contents>"
        )
        return self.rows[key]


@functools.cache
def http_date(seconds: int) -> str:
    return time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(seconds))


@functools.cache
def iso_date(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(seconds))


@functools.cache
def checksum_of(file: Path) -> str:
    return base64.b64encode(crc64nvme(file.read_bytes()).to_bytes(8)).decode()


class Connection(asyncio.Protocol):
    def __init__(self, store: Store) -> None:
        self.store, self.buffer = store, b""
        self.head = b""
        self.skip, self.chunked, self.size = 0, False, 0

    def connection_made(self, transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        if self.skip > len(data):
            self.skip -= len(data)
            return
        self.buffer += data
        if not self.head:
            self.head, found, self.buffer = self.buffer.partition(b"\r\n\r\n")
            if not found:
                self.head, self.buffer = b"", self.head
                return
            self.begin()
        if self.body_is_whole():
            asyncio.get_running_loop().call_later(self.store.delay, self.reply, self.head)
            self.head = b""

    def begin(self) -> None:
        self.line, *lines = self.head.decode().split("\r\n")
        self.headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        self.chunked = "transfer-encoding" in self.headers
        self.skip = self.size = 0 if self.chunked else int(self.headers.get("content-length", 0))
        if "expect" in self.headers:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def body_is_whole(self) -> bool:
        while True:
            self.buffer, self.skip = self.buffer[self.skip :], max(self.skip - len(self.buffer), 0)
            if self.skip or not self.chunked:
                return not self.skip
            line, found, rest = self.buffer.partition(b"\r\n")
            if not found:
                return False
            length = int(line, 16)
            self.buffer, self.skip, self.chunked = rest, length + 2, bool(length)

    def reply(self, head: bytes) -> None:
        method, target, _ = self.line.split(" ")
        status, extra, body, *length = self.store.answer(method, target, self.headers, head, self.size)
        start = f"HTTP/1.1 {status} -\r\nDate: {http_date(int(time.time()))}\r\n"
        start += f"Content-Length: {length[0] if length else len(body)}\r\n"
        if not self.transport.is_closing():
            self.transport.writelines([start.encode() + extra + b"\r\n", body])


async def serve(options: argparse.Namespace) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(options.certificate, options.key)
    store, loop = Store(options.files, options.delay), asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(store), "127.0.0.1", 0, ssl=context, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("certificate", "key", "files"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--delay", type=float, default=0.03)
    uvloop.run(serve(parser.parse_args()))
