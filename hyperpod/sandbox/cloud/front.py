"""The one port of the local AWS. It is also the HTTP proxy of what runs in the sandbox, and forwards nothing."""

import asyncio
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

from aiohttp import web
from botocore import xform_name

from hyperpod.sandbox.cloud import mock
from hyperpod.sandbox.cloud.associations import Fsx, watch_links
from hyperpod.sandbox.cloud.authorization import authorize
from hyperpod.sandbox.cloud.calls import AwsError, Call, Reply, denied, error_reply, json_reply, read_call, throttled
from hyperpod.sandbox.cloud.databases import Rds
from hyperpod.sandbox.cloud.metrics import CloudWatch
from hyperpod.sandbox.cloud.models import request_problems
from hyperpod.sandbox.cloud.network import Ec2
from hyperpod.sandbox.cloud.pricing import Pricing
from hyperpod.sandbox.cloud.quotas import Quotas
from hyperpod.sandbox.cloud.s3 import S3
from hyperpod.sandbox.cloud.sagemaker import SageMaker
from hyperpod.sandbox.cloud.ssm import Ssm
from hyperpod.sandbox.cloud.state import Cloud, Service, log

SERVICES = {
    "cloudwatch": CloudWatch,
    "ec2": Ec2,
    "fsx": Fsx,
    "pricing": Pricing,
    "rds": Rds,
    "s3": S3,
    "sagemaker": SageMaker,
    "servicequotas": Quotas,
    "ssm": Ssm,
}
_OWN_HOST = re.compile(r"((\d{12}\.)?127\.0\.0\.1|localhost)(:\d+)?")  # S3 Control puts the account in front
_WAITER_PAUSE = 0.03  # terraform-provider-aws, with its waits removed, would otherwise poll with a whole core


class Front:
    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self.services: dict[str, Any] = {name: service(cloud) for name, service in SERVICES.items()}
        self._threads = ThreadPoolExecutor(256)  # a held call keeps its thread
        self._log = (cloud.folder / "calls.jsonl").open("a", buffering=1)

    def application(self) -> web.Application:
        application = web.Application(client_max_size=5 * 2**30, middlewares=[self._refuse_other_hosts])
        application.add_routes(
            [
                web.post("/_sandbox/faults", self._set_faults),
                web.get("/_sandbox/held", self._show_held),
                web.get("/_sandbox/notes", self._show_notes),
                *self.services["ssm"].routes(),
                web.route("*", r"/{path:[\s\S]*}", self._serve),
            ]
        )
        return application

    @web.middleware
    async def _refuse_other_hosts(self, request: web.Request, handler: Any) -> Any:
        if request.method != "CONNECT" and _OWN_HOST.fullmatch(request.host):
            return await handler(request)
        self._record({"caller": "", "service": "proxy", "operation": request.method, "refused": request.host})
        refusal = web.Response(status=403, text=f"the sandbox does not let anything reach {request.host}\n")
        refusal.force_close()
        return refusal

    async def _set_faults(self, request: web.Request) -> web.Response:
        try:
            self.cloud.faults.set(await request.json())
        except ValueError as error:
            return web.Response(status=400, text=f"{error}\n")
        await asyncio.to_thread(watch_links, self.cloud)
        return web.json_response({})

    async def _show_held(self, _: web.Request) -> web.Response:
        return web.json_response(self.cloud.faults.held)

    async def _show_notes(self, _: web.Request) -> web.Response:
        return web.json_response(self.cloud.notes)

    async def _serve(self, request: web.Request) -> web.Response:
        headers = {name.lower(): value for name, value in request.headers.items()}
        uri = re.sub(r"^http://[^/]*", "", request.raw_path)
        body = await request.read()
        if "terraform-provider-aws" in headers.get("user-agent", "").lower() and b"Ids" in body[:30]:
            await asyncio.sleep(_WAITER_PAUSE)
        call = read_call(request.method, uri, headers, body)
        reply = await asyncio.get_running_loop().run_in_executor(self._threads, self._reply, call, request)
        if reply is None:
            if request.transport:
                request.transport.abort()
            return web.Response()
        return web.Response(status=reply.status, headers=reply.headers, body=reply.body)

    def _reply(self, call: Call, request: web.Request) -> Reply | None:
        """None drops the connection."""
        faults = self.cloud.faults
        faults.pause(call.operation, call)
        if request.transport is None:  # a caller that was killed while held is one whose call never arrived
            return None
        entry: dict[str, Any] = {"caller": call.caller, "service": call.service, "operation": call.operation}
        try:
            self._inject_faults(call)
            reply = self._answer(call)
        except AwsError as error:
            entry |= {"error": error.code, "message": error.message}
            reply = error_reply(call, error)
        except Exception as error:
            log.exception("%s failed", call.action)
            reply = error_reply(call, AwsError("NotImplemented", f"the sandbox cannot do {call.action}: {error!r}"))
        self._record(entry | {"status": reply.status})
        if reply.status >= 400:
            return reply
        faults.pause(f"{call.operation}:reply", call)
        return None if faults.strikes("lose_reply", call) else reply

    def _inject_faults(self, call: Call) -> None:
        faults = self.cloud.faults
        if faults.strikes("throttle", call):
            raise throttled(call)
        if faults.matches("deny", call.action, call):
            raise denied(call, call.caller, call.action)
        if call.operation in (codes := faults.get("fail", call) or {}):
            raise AwsError(codes[call.operation], f"{call.operation} was made to fail")

    def _answer(self, call: Call) -> Reply:
        service = self.services.get(call.service)
        method = getattr(service, xform_name(call.operation), None)
        if (
            method
            and call.protocol == "json"
            and (found := request_problems(call.service, call.operation, call.params))
        ):
            code = "BadRequest" if call.service == "fsx" else "ValidationException"
            raise AwsError(code, f"{len(found)} validation error(s) detected: {'; '.join(found[:20])}")
        with self.cloud.lock:
            authorize(self.cloud, call)
        with self.cloud.lock if isinstance(service, Service) else nullcontext():
            result = method(call) if method else None
            if result is not None:
                return result if isinstance(result, Reply) else json_reply(result)
        with self.cloud.lock:
            return mock.forward(call)

    def _record(self, entry: dict[str, Any]) -> None:
        self._log.write(json.dumps({"time": round(time.time(), 3), **entry}) + "\n")
