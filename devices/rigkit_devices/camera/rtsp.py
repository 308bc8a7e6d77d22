"""The server side of RTSP: requests, digest authentication, and H.264 in RTP interleaved on the same connection."""

import hashlib
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

CLOCK_RATE = 90_000
"""RTP timestamp units per second."""
SDP = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=rigkit\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
    "a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:trackID=1\r\n"
)
_MAX_REQUEST_BYTES = 8192
_MAX_PAYLOAD_BYTES = 1400
_FRAGMENT_NAL_TYPE = 28
_PAYLOAD_TYPE = 96
_INTERLEAVED_HEADER = struct.Struct(">cBH")
_RTP_HEADER = struct.Struct(">BBHII")


class Request(NamedTuple):
    """An RTSP request."""

    method: str
    url: str
    headers: dict[str, str]
    """Keyed by lower-case name."""


def take_requests(buffer: bytearray) -> list[Request]:
    """Remove the complete requests from `buffer` and return them. The client's interleaved reports are discarded.

    Raises ValueError if the data is not RTSP.
    """
    requests = []
    while buffer:
        if buffer[0] == ord("$"):
            packet_size = _INTERLEAVED_HEADER.size + int.from_bytes(buffer[2:4])
            if len(buffer) < packet_size:
                break
            del buffer[:packet_size]
        elif (header_end := buffer.find(b"\r\n\r\n", 0, _MAX_REQUEST_BYTES)) >= 0:
            request_line, *header_lines = buffer[:header_end].decode("utf-8", "replace").split("\r\n")
            del buffer[: header_end + 4]
            method, url, _ = request_line.split(" ")
            fields = (line.partition(":") for line in header_lines)
            requests.append(Request(method, url, {name.lower(): value.strip() for name, _, value in fields}))
        elif len(buffer) >= _MAX_REQUEST_BYTES:
            raise ValueError(f"the request exceeds {_MAX_REQUEST_BYTES} bytes")
        else:
            break
    return requests


def encode_response(request: Request, status: str, headers: dict[str, str], body: str = "") -> bytes:
    """Return the response to `request`. `status` is the code and its reason phrase, as in "200 OK"."""
    headers = {"CSeq": request.headers.get("cseq", "0"), **headers, "Content-Length": str(len(body))}
    return "\r\n".join([f"RTSP/1.0 {status}", *map(": ".join, headers.items()), "", body]).encode()


def _compute_digest(*fields: str) -> str:
    return hashlib.md5(":".join(fields).encode(), usedforsecurity=False).hexdigest()


def is_authorised(request: Request, user: str, password: str, realm: str, nonce: str) -> bool:
    """Return whether `request` has the digest for `user` and `password` under the challenge `realm` and `nonce`."""
    fields = dict(re.findall(r'(\w+)="([^"]*)"', request.headers.get("authorization", "")))
    credentials_digest = _compute_digest(user, realm, password)
    request_digest = _compute_digest(request.method, fields.get("uri", ""))
    return fields.get("response") == _compute_digest(credentials_digest, nonce, request_digest)


def _split_into_payloads(frame: bytes) -> Iterator[bytes]:
    """Yield each NAL unit of the Annex B `frame`, as FU-A fragments if it exceeds one payload."""
    for nal_unit in filter(None, (nal_unit.rstrip(b"\0") for nal_unit in frame.split(b"\0\0\1"))):
        if len(nal_unit) <= _MAX_PAYLOAD_BYTES:
            yield nal_unit
            continue
        for start in range(1, len(nal_unit), _MAX_PAYLOAD_BYTES):
            end = start + _MAX_PAYLOAD_BYTES
            flags = 0x80 * (start == 1) | 0x40 * (end >= len(nal_unit))
            yield bytes([nal_unit[0] & 0xE0 | _FRAGMENT_NAL_TYPE, flags | nal_unit[0] & 0x1F]) + nal_unit[start:end]


def encode_packets(frame: bytes, first_sequence_number: int, timestamp: int) -> list[bytes]:
    """Return the H.264 `frame` as interleaved RTP packets. `timestamp` is in units of CLOCK_RATE."""
    payloads = list(_split_into_payloads(frame))
    packets = []
    for index, payload in enumerate(payloads):
        marker_bit = 0x80 * (index == len(payloads) - 1)
        sequence_number = (first_sequence_number + index) & 0xFFFF
        header = _RTP_HEADER.pack(0x80, _PAYLOAD_TYPE | marker_bit, sequence_number, timestamp & 0xFFFFFFFF, 1)
        packets.append(_INTERLEAVED_HEADER.pack(b"$", 0, len(header) + len(payload)) + header + payload)
    return packets
