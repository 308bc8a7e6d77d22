"""Non-blocking transports for emulators. They implement the faults freeze, disconnect and garbage."""

import contextlib
import errno
import os
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rigkit import Emulator, InputError

LOOPBACK = "127.0.0.1"
_MAX_UNSENT_BYTES = 1 << 23
"""A client is disconnected when more than this is queued for it."""
_MAX_UNREAD_BYTES = 1 << 20


class Link:
    """One client's connection. Delete processed bytes from `received`, and keep per-client data in `state`."""

    def __init__(
        self,
        emulator: Emulator,
        read: Callable[[], bytes],
        write: Callable[[bytearray], int],
        close: Callable[[], None],
    ) -> None:
        self.received = bytearray()
        self.state: dict[str, Any] = {}
        self.open = True
        self._emulator = emulator
        self._read = read
        self._write = write
        self._close = close
        self._send_buffer = bytearray()

    @property
    def has_unsent_data(self) -> bool:
        """Whether data is still queued for the client."""
        return bool(self._send_buffer)

    def send(self, data: bytes) -> None:
        """Queue `data`, and write as much of it as possible. The fault freeze drops it, and garbage randomizes it."""
        fault = self._emulator.fault
        if fault != "freeze" and self.open:
            self._send_buffer += self._emulator.rng.bytes(len(data)) if fault == "garbage" else data
            self._flush_send_buffer()

    def _flush_send_buffer(self) -> None:
        try:
            while self._send_buffer:
                del self._send_buffer[: self._write(self._send_buffer)]
        except BlockingIOError:
            if len(self._send_buffer) > _MAX_UNSENT_BYTES:
                self.close()
        except OSError:
            self.close()

    def poll(self) -> None:
        """Write queued data, and append incoming data to `received`."""
        if self._emulator.fault == "disconnect":
            self.close()
        if self._emulator.fault == "freeze" or not self.open:
            return
        self._flush_send_buffer()
        try:
            while len(self.received) < _MAX_UNREAD_BYTES and (data := self._read()):
                self.received += data
        except BlockingIOError:
            return
        except OSError:
            pass
        self.close()

    def close(self) -> None:
        """Close the connection, if it is open."""
        if self.open:
            self.open = False
            self._close()


class Server:
    """A TCP server on loopback. With `port` 0 the system chooses the port. Raises InputError for any other `host`."""

    def __init__(self, emulator: Emulator, port: int = 0, host: str = LOOPBACK) -> None:
        if not host.startswith("127."):
            raise InputError(f"an emulator listens on loopback only, not on {host}")
        self._listener = socket.create_server((host, port))
        self._listener.setblocking(False)
        self._emulator = emulator
        self.port: int = self._listener.getsockname()[1]
        self.links: list[Link] = []

    def poll(self) -> list[Link]:
        """Accept new clients, poll all links and return them. One that has just closed is included, with its data."""
        self.links = [link for link in self.links if link.open]
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while True:
                self.links.append(self._create_link(self._listener.accept()[0]))
        for link in self.links:
            link.poll()
        return self.links

    def _create_link(self, client: socket.socket) -> Link:
        client.setblocking(False)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return Link(self._emulator, lambda: client.recv(1 << 16), client.send, client.close)

    def close(self) -> None:
        """Close all links and the listening socket."""
        for link in self.links:
            link.close()
        self._listener.close()


class _FileEndpoint:
    """A transport that a driver opens at `path`, in a temporary directory that only this user can access."""

    def __init__(self, emulator: Emulator, name: str) -> None:
        if os.name != "posix":
            raise InputError("its emulator needs Linux or macOS")
        self._emulator = emulator
        self._directory = tempfile.TemporaryDirectory(prefix="rigkit-")
        self.path = Path(self._directory.name, name)
        self._link: Link | None = None

    def _poll_link(self) -> Link | None:
        if self._link is not None:
            self._link.poll()
        return self._link if self._link is not None and self._link.open else None

    def close(self) -> None:
        """Close the link, and remove `path`."""
        if self._link is not None:
            self._link.close()
        self._directory.cleanup()


class Terminal(_FileEndpoint):
    """A serial port at `path`. The fault disconnect removes the path, as unplugging a USB adapter does."""

    def __init__(self, emulator: Emulator) -> None:
        super().__init__(emulator, "tty")
        self.poll()

    def poll(self) -> Link | None:
        """Poll the port's link and return it, or None while the port is disconnected."""
        if (self._link is None or not self._link.open) and self._emulator.fault != "disconnect":
            self._link = self._open_pseudoterminal()
        return self._poll_link()

    def _open_pseudoterminal(self) -> Link:
        import tty

        emulator_descriptor, client_descriptor = os.openpty()
        tty.setraw(client_descriptor)
        os.set_blocking(emulator_descriptor, False)
        self.path.symlink_to(os.ttyname(client_descriptor))
        self._client_descriptor = client_descriptor

        def write_bytes(data: bytearray) -> int:
            # A serial line has no flow control, so data that the client does not read is lost.
            with contextlib.suppress(BlockingIOError):
                os.write(emulator_descriptor, data)
            return len(data)

        def remove_port() -> None:
            self.path.unlink()
            os.close(emulator_descriptor)
            os.close(client_descriptor)

        return Link(self._emulator, lambda: os.read(emulator_descriptor, 4096), write_bytes, remove_port)

    def has_baud_rate(self, baud_rate: int) -> bool:
        """Return whether the client has set `baud_rate`. A pseudo-terminal transfers data at any setting."""
        import termios

        return bool(termios.tcgetattr(self._client_descriptor)[5] == getattr(termios, f"B{baud_rate}"))


class Pipe(_FileEndpoint):
    """A named pipe at `path`, whose file name is `name`. A driver reads it as a file while the emulator writes."""

    def __init__(self, emulator: Emulator, name: str) -> None:
        super().__init__(emulator, name)
        self._replace_fifo()

    def _replace_fifo(self) -> None:
        """Put a new FIFO at `path`, so that the next reader does not start in the middle of the current stream."""
        new_path = self.path.with_suffix(".new")
        os.mkfifo(new_path)
        new_path.replace(self.path)

    def poll(self) -> Link | None:
        """Poll the newest reader's link and return it, or None if no reader has the pipe open."""
        try:
            descriptor = os.open(self.path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
        else:
            self._replace_fifo()
            if self._link is not None:
                self._link.close()
            with contextlib.suppress(AttributeError, OSError):
                import fcntl

                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)
            self._link = Link(
                self._emulator,
                _raise_would_block,
                lambda data: os.write(descriptor, data),
                lambda: os.close(descriptor),
            )
        return self._poll_link()


def _raise_would_block() -> bytes:
    """The read function of a write-only link."""
    raise BlockingIOError
