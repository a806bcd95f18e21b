"""The far end of session-manager-plugin's data channel: framing, order, acknowledgements and the agent's pace."""

import asyncio
import hashlib
import json
import struct
import time
import uuid
from collections.abc import AsyncIterator
from enum import IntEnum
from typing import NamedTuple

from aiohttp import WSMsgType, web

CHUNK = 1024  # the agent reads this much, sends it and sleeps for a millisecond
_PAUSE = 0.001
_WINDOW = 1000  # frames that may await acknowledgement
# header length, kind, schema version, time, sequence number, flags, id, digest, payload type, payload length
_HEADER = struct.Struct(">I32sIQqQ16s32sII")


class Payload(IntEnum):
    NONE = 0
    DATA = 1
    HANDSHAKE_REQUEST = 5
    HANDSHAKE_RESPONSE = 6
    HANDSHAKE_COMPLETE = 7


class Frame(NamedTuple):
    kind: str
    sequence: int
    payload_type: int
    payload: bytes
    id: uuid.UUID

    @classmethod
    def new(cls, kind: str, payload: bytes, payload_type: int = Payload.NONE, sequence: int = 0) -> "Frame":
        return cls(kind, sequence, payload_type, payload, uuid.uuid4())

    @classmethod
    def decode(cls, wire: bytes) -> "Frame":
        _, kind, _, _, sequence, _, identifier, digest, payload_type, length = _HEADER.unpack_from(wire)
        payload = wire[_HEADER.size : _HEADER.size + length]
        if hashlib.sha256(payload).digest() != digest:
            raise ValueError("a frame does not match its digest")
        return cls(kind.strip(b" \0").decode(), sequence, payload_type, payload, uuid.UUID(bytes=_swap(identifier)))

    def encode(self) -> bytes:
        header = _HEADER.pack(
            _HEADER.size - 4,  # the payload's length is not counted
            self.kind.encode().ljust(32),
            1,
            time.time_ns() // 1_000_000,
            self.sequence,
            3 if self.kind == "acknowledge" else int(self.sequence == 0),
            _swap(self.id.bytes),
            hashlib.sha256(self.payload).digest(),
            self.payload_type,
            len(self.payload),
        )
        return header + self.payload


def _swap(identifier: bytes) -> bytes:
    """An id travels with its low half first."""
    return identifier[8:] + identifier[:8]


class DataChannel:
    """`listen` and `repeat` must be running while the other methods are used."""

    def __init__(self, socket: web.WebSocketResponse) -> None:
        self._socket = socket
        self._sent = self._received = 0
        self._unacknowledged: dict[int, bytes] = {}
        self._progress = asyncio.Event()
        self._waiting = asyncio.Event()
        self._inbox: asyncio.Queue[Frame] = asyncio.Queue(_WINDOW)

    async def listen(self) -> None:
        """Returns when the plugin hangs up."""
        async for message in self._socket:
            if message.type != WSMsgType.BINARY:
                continue
            frame = Frame.decode(message.data)
            if frame.kind == "acknowledge":
                self._unacknowledged.pop(json.loads(frame.payload)["AcknowledgedMessageSequenceNumber"], None)
                self._progress.set()
            elif frame.kind == "input_stream_data" and frame.sequence <= self._received:
                await self._acknowledge(frame)
                if frame.sequence == self._received:
                    self._received += 1
                    await self._inbox.put(frame)

    async def repeat(self) -> None:
        """The plugin ignores data that arrives before it is ready, which with no network delay is the first."""
        while await self._waiting.wait():
            oldest = next(iter(self._unacknowledged), None)
            if oldest is None:
                self._waiting.clear()
                continue
            await asyncio.sleep(0.004 if oldest < 4 else 0.2)
            if oldest in self._unacknowledged:
                await self._socket.send_bytes(self._unacknowledged[oldest])

    async def shake_hands(self, session_type: str, properties: object) -> None:
        action = {"SessionType": session_type, "Properties": properties}
        request = {
            "AgentVersion": "3.3.0.0",
            "RequestedClientActions": [{"ActionType": "SessionType", "ActionParameters": action}],
        }
        await self._send(Payload.HANDSHAKE_REQUEST, json.dumps(request).encode())
        while (await self._inbox.get()).payload_type != Payload.HANDSHAKE_RESPONSE:
            pass
        await self._send(Payload.HANDSHAKE_COMPLETE, b'{"HandshakeTimeToComplete": 1000000, "CustomerMessage": ""}')

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            await self._send(Payload.DATA, data[start : start + CHUNK])
            await asyncio.sleep(_PAUSE)

    async def incoming(self) -> AsyncIterator[bytes]:
        while True:
            frame = await self._inbox.get()
            if frame.payload_type == Payload.DATA:
                yield frame.payload

    async def close(self, session_id: str, reason: str = "") -> None:
        await self._settle(0)
        notice = {"MessageType": "channel_closed", "SchemaVersion": 1, "SessionId": session_id, "Output": reason}
        await self._socket.send_bytes(Frame.new("channel_closed", json.dumps(notice).encode()).encode())
        await asyncio.sleep(5)  # the plugin leaves first; were we to, it would try to resume

    async def _send(self, payload_type: Payload, payload: bytes) -> None:
        await self._settle(_WINDOW)
        wire = Frame.new("output_stream_data", payload, payload_type, self._sent).encode()
        self._unacknowledged[self._sent] = wire
        self._sent += 1
        self._waiting.set()
        await self._socket.send_bytes(wire)

    async def _settle(self, outstanding: int) -> None:
        while len(self._unacknowledged) > outstanding:
            self._progress.clear()
            await self._progress.wait()

    async def _acknowledge(self, frame: Frame) -> None:
        receipt = {
            "AcknowledgedMessageType": frame.kind,
            "AcknowledgedMessageId": str(frame.id),
            "AcknowledgedMessageSequenceNumber": frame.sequence,
            "IsSequentialMessage": True,
        }
        await self._socket.send_bytes(Frame.new("acknowledge", json.dumps(receipt).encode()).encode())
