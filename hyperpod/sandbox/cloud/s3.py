"""S3, where moto falls short of it."""

import re
import time
from typing import Any
from urllib.parse import quote_plus
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from hyperpod.aws.session import tag_list
from hyperpod.names import CLUSTER_TAG
from hyperpod.sandbox.cloud.associations import watch_links
from hyperpod.sandbox.cloud.calls import Call, Reply, xml_reply
from hyperpod.sandbox.cloud.mock import backend, forward
from hyperpod.sandbox.cloud.s3_checksums import verified
from hyperpod.sandbox.cloud.state import Cloud, Service

_NAMESPACE = 'xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'


class S3(Service):
    def __init__(self, cloud: Cloud) -> None:
        super().__init__(cloud)
        self._initiated: dict[bytes, bytes] = {}

    def create_bucket(self, call: Call) -> Reply:
        """moto drops the tags that come with the request."""
        reply, name = forward(call), call.params["Bucket"]
        if reply.status == 200 and call.body:
            found = ElementTree.fromstring(call.body).iterfind(".//{*}Tag")
            tags = {tag.findtext("{*}Key", ""): tag.findtext("{*}Value", "") for tag in found}
            backend("s3").tagger.tag_resource(f"arn:aws:s3:::{name}", tag_list(tags))
            self.cloud.owners[name] = tags.get(CLUSTER_TAG, "")
        return reply

    def put_bucket_tagging(self, call: Call) -> None:
        if found := re.search(f"<Key>{CLUSTER_TAG}</Key><Value>(.*?)<", call.body.decode()):
            self.cloud.owners[call.params["Bucket"]] = found[1]

    def put_bucket_policy(self, call: Call) -> Reply:
        """moto ignores conditions, so a policy that denies plain HTTP would deny all. It is kept, not applied."""
        from moto.iam.access_control import PermissionResult

        if bucket := backend("s3").buckets.get(call.params["Bucket"]):
            bucket.get_permission = lambda *_: PermissionResult.NEUTRAL
        return forward(call)

    def put_bucket_notification_configuration(self, call: Call) -> Reply:
        reply = forward(call)
        watch_links(self.cloud)
        return reply

    delete_bucket = put_bucket_notification_configuration

    def put_object(self, call: Call) -> Reply:
        return self._change(verified(call))

    def upload_part(self, call: Call) -> Reply:
        return forward(verified(call))

    def _change(self, call: Call) -> Reply:
        reply = forward(call)
        for links in self.cloud.links.values() if reply.status < 300 else ():
            links.notify(call.params["Bucket"], call.params["Key"])
        return reply

    copy_object = complete_multipart_upload = delete_object = delete_objects = _change

    def create_multipart_upload(self, call: Call) -> Reply:
        reply = forward(call)
        for upload in re.findall(rb"<UploadId>(.*?)<", reply.body):
            self._initiated[upload] = time.strftime("%FT%T.000Z", time.gmtime()).encode()
        return reply

    def list_multipart_uploads(self, call: Call) -> Reply:
        """moto dates every upload in 2010."""
        reply, dated = forward(call), rb"(<UploadId>([^<]*)<.*?<Initiated>)[^<]*"
        return reply._replace(body=re.sub(dated, lambda m: m[1] + self._initiated[m[2]], reply.body, flags=re.DOTALL))

    def list_objects_v2(self, call: Call) -> Reply | None:
        """moto lists folders whose objects are all deleted, encodes spaces unlike S3, and is ten times as slow."""
        params = call.params
        if (bucket := backend("s3").buckets.get(params["Bucket"])) is None:
            return None
        entries, most = _entries(bucket, params), min(int(params.get("max-keys", 1000)), 1000)
        names = sorted(entries)[:most]

        def text(name: str) -> str:
            return quote_plus(name, safe="/") if params.get("encoding-type") == "url" else escape(name)

        truncated = 0 < most < len(entries)
        fields = {"Name": bucket.name, "Prefix": text(params.get("prefix", "")), "KeyCount": len(names)}
        fields |= {"MaxKeys": most, "IsTruncated": str(truncated).lower(), "EncodingType": params.get("encoding-type")}
        fields |= {"Delimiter": text(params.get("delimiter", "")) or None}
        fields |= {"NextContinuationToken": names[-1].encode().hex() if truncated else None}
        parts = [f"<{tag}>{value}</{tag}>" for tag, value in fields.items() if value is not None]
        parts += [_contents(text(name), entries[name]) for name in names if entries[name] is not None]
        parts += [f"<CommonPrefixes><Prefix>{text(n)}</Prefix></CommonPrefixes>" for n in names if entries[n] is None]
        return xml_reply(f"<ListBucketResult {_NAMESPACE}>{''.join(parts)}</ListBucketResult>")


def _entries(bucket: Any, params: dict[str, str]) -> dict[str, Any]:
    """Objects by key, and None for each common prefix."""
    prefix, delimiter = params.get("prefix", ""), params.get("delimiter")
    token = bytes.fromhex(params.get("continuation-token", "")).decode()
    after, entries = token or params.get("start-after", ""), {}
    for name in dict.keys(bucket.keys):
        if name > after and name.startswith(prefix) and hasattr(stored := bucket.keys[name], "etag"):
            end = name.find(delimiter, len(prefix)) if delimiter else -1
            if delimiter and end >= 0:
                name, stored = name[: end + len(delimiter)], None
            if name != token:
                entries[name] = stored
    return entries


def _contents(key: str, stored: Any) -> str:
    checksum = (
        f"<ChecksumAlgorithm>{stored.checksum_algorithm}</ChecksumAlgorithm>" if stored.checksum_algorithm else ""
    )
    return (
        f"<Contents><Key>{key}</Key><LastModified>{stored.last_modified_ISO8601}</LastModified>"
        f"<ETag>{stored.etag.replace(chr(34), '&quot;')}</ETag>{checksum}<Size>{stored.size}</Size>"
        f"<StorageClass>{stored.storage_class}</StorageClass></Contents>"
    )
