"""TCP connections for drivers, with error messages that name the likely cause."""

import socket
from collections.abc import Generator
from typing import Annotated

from pydantic import Field

from rigkit import Fault

Host = Annotated[str, Field(pattern=r"^[\w.%:-]+$", max_length=253)]
Port = Annotated[int, Field(ge=1, le=65535)]
CONNECT_TIMEOUT = 3.0
"""Seconds."""
_RECEIVE_TIMEOUT = 0.1
_MAX_CHUNK_BYTES = 1 << 20


def connect(host: str, port: int, refusal_hint: str = "") -> socket.socket:
    """Open a TCP connection to `host` and `port`.

    Raises Fault if that fails. `refusal_hint` is appended to the message if the host is up and the port is closed.
    """
    try:
        return socket.create_connection((host, port), CONNECT_TIMEOUT)
    except ConnectionRefusedError:
        raise Fault(f"{host} refuses connections on port {port}. {refusal_hint}".strip()) from None
    except socket.gaierror, UnicodeError:
        raise Fault(f"the host name {host} cannot be resolved") from None
    except OSError as error:
        cause = error.strerror or f"no response within {CONNECT_TIMEOUT:g} s"
        raise Fault(f"{host} cannot be reached ({cause}). Is it on, and on this network?") from None


def chunks(host: str, port: int, refusal_hint: str = "") -> Generator[bytes]:
    """Connect as `connect` does, and yield bytes as they arrive, or b"" after each 0.1 s without data.

    Raises Fault when the connection is closed or lost.
    """
    with connect(host, port, refusal_hint) as connection:
        connection.settimeout(_RECEIVE_TIMEOUT)
        while True:
            try:
                data = connection.recv(_MAX_CHUNK_BYTES)
                if not data:
                    raise Fault(f"{host} closed the connection")
            except TimeoutError:
                data = b""
            except OSError as error:
                raise Fault(f"the connection to {host} was lost: {error.strerror}") from None
            yield data
