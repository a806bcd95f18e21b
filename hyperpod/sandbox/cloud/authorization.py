"""A call made with a node's credentials must be signed by them and allowed by its role. Other callers are admins."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from hyperpod.aws.session import tag_values
from hyperpod.sandbox.cloud.calls import ACCOUNT, AwsError, Call, denied
from hyperpod.sandbox.cloud.mock import backend
from hyperpod.sandbox.cloud.policies import role_allows
from hyperpod.sandbox.cloud.state import Cloud, NodeKey

Need = tuple[str, str, dict[str, Any]]  # an action, its resource, and condition keys

_S3_ACTIONS = {
    "HeadObject": "GetObject",
    "HeadBucket": "ListBucket",
    "ListObjects": "ListBucket",
    "ListObjectsV2": "ListBucket",
    "ListObjectVersions": "ListBucketVersions",
    "ListMultipartUploads": "ListBucketMultipartUploads",
    "ListParts": "ListMultipartUploadParts",
    "ListBuckets": "ListAllMyBuckets",
    "GetObjectAttributes": "GetObject",
    **dict.fromkeys(
        ("CopyObject", "CreateMultipartUpload", "UploadPart", "UploadPartCopy", "CompleteMultipartUpload"), "PutObject"
    ),
}


def authorize(cloud: Cloud, call: Call) -> None:
    if call.headers.get("x-amz-expected-bucket-owner", ACCOUNT) != ACCOUNT:
        raise denied(call, call.caller, call.action)
    key = cloud.node_keys.get(call.caller)
    if key is None:
        return
    _verify_signature(call, key)
    for action, resource, context in _needs(cloud, call):
        if not role_allows(key.role, action, resource, context | {"aws:RequestedRegion": call.region}):
            raise denied(call, key.role, action, resource)


def _verify_signature(call: Call, key: NodeKey) -> None:
    signed = re.search(r"SignedHeaders=([^,]+),\s*Signature=(\w+)", call.headers.get("authorization", ""))
    if signed is None:  # a presigned URL
        return
    if call.headers.get("x-amz-security-token") != key.token:
        raise AwsError("InvalidClientTokenId", "The security token included in the request is invalid.", 403)
    headers = {name: call.headers.get(name, "") for name in signed[1].split(";")}
    request = AWSRequest(call.method, f"http://{call.headers['host']}{call.uri}", headers, call.body)
    request.context["timestamp"] = call.headers.get("x-amz-date", "")
    scope = call.headers["authorization"].split("/")[3]
    signer = S3SigV4Auth(Credentials(call.caller, key.secret), scope, call.region)
    signer.headers_to_sign = lambda request: request.headers  # the caller's choice of headers, not botocore's  # type: ignore[method-assign]
    if signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request) != signed[2]:
        message = "The request signature we calculated does not match the signature you provided."
        raise AwsError("SignatureDoesNotMatch", message, 403)


def _needs(cloud: Cloud, call: Call) -> Iterator[Need]:
    params = call.params or {}
    match call.service:
        case "sts" if call.operation == "GetCallerIdentity":
            return
        case "s3" if params:
            yield from _s3_needs(call)
        case "sagemaker":
            yield from _sagemaker_needs(cloud, call)
        case "secretsmanager":
            secret = backend("secretsmanager", call.region).secrets.get(params.get("SecretId", ""))
            yield call.action, secret.arn if secret else params.get("SecretId", "*"), {}
        case "sns":
            yield call.action, params.get("TopicArn", "*"), {}
        case "logs" if "logGroupName" in params:
            stream = params.get("logStreamName", "")
            yield call.action, call.arn(f"log-group:{params['logGroupName']}:log-stream:{stream}"), {}
        case "ecr" if "repositoryName" in params:
            yield call.action, call.arn(f"repository/{params['repositoryName']}"), {}
        case "cloudwatch":
            yield call.action, "*", {"cloudwatch:namespace": params.get("Namespace", "")}
        case _:
            yield call.action, "*", {}


def _s3_needs(call: Call) -> Iterator[Need]:
    bucket, key = f"arn:aws:s3:::{call.params['Bucket']}", call.params["Key"]
    action = _S3_ACTIONS.get(call.operation, call.operation)
    if action in ("GetObject", "DeleteObject") and "versionId" in call.params:
        action += "Version"
    context = {f"s3:{name}": call.params[name] for name in ("prefix", "delimiter") if name in call.params}
    if action == "DeleteObjects":
        yield from (("s3:DeleteObject", f"{bucket}/{k}", {}) for k in re.findall("<Key>(.*?)<", call.body.decode()))
        return
    yield f"s3:{action}", f"{bucket}/{key}" if key else bucket, context
    if source := call.headers.get("x-amz-copy-source"):
        yield "s3:GetObject", f"arn:aws:s3:::{unquote(source.partition('?')[0]).lstrip('/')}", context
    # S3 admits that a key is missing only to those who may list the bucket.
    found = backend("s3").buckets.get(call.params["Bucket"])
    if action == "GetObject" and found and key not in found.keys:
        yield "s3:ListBucket", bucket, context | {"s3:prefix": key}


def _sagemaker_needs(cloud: Cloud, call: Call) -> Iterator[Need]:
    named = call.params.get("ClusterName") or call.params.get("ResourceArn")
    cluster = next((cluster for cluster in cloud.clusters.values() if named in (cluster.name, cluster.arn)), None)
    context: dict[str, Any] = {}
    for key, value in cluster.tags.items() if cluster else ():
        context |= {f"aws:ResourceTag/{key}": value, f"sagemaker:ResourceTag/{key}": value}
    sent = tag_values(call.params.get("Tags", ()))
    context |= {f"aws:RequestTag/{key}": value for key, value in sent.items()}
    if keys := [*sent, *call.params.get("TagKeys", ())]:
        context["aws:TagKeys"] = keys
    yield call.action, cluster.arn if cluster else "*", context
    for group in call.params.get("InstanceGroups", ()):
        yield "iam:PassRole", group.get("ExecutionRole", "*"), {"iam:PassedToService": "sagemaker.amazonaws.com"}
