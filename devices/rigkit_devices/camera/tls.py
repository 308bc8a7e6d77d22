"""TLS connections to a camera. FFmpeg reports every TLS failure as an I/O error, and cannot pin a certificate."""

import contextlib
import select
import socket
import ssl
import threading
from pathlib import Path

from rigkit import Fault, InputError
from rigkit.kit import network
from rigkit.kit.stream import Refused
from rigkit.kit.wire import LOOPBACK

_PEM_HEADER = "-----BEGIN CERTIFICATE-----"
_ACCEPT_TIMEOUT = 5.0
_BUFFER_SIZE = 2**16
_UNTRUSTED_ISSUER_CODES = {2, 7, 18, 19, 20, 21}
"""OpenSSL's X509_V_ERR values for a chain that does not lead to a trusted certificate."""


def create_context(certificate: Path | None) -> ssl.SSLContext:
    """Return a client context that trusts only the PEM file `certificate`, or the system's authorities if it is None.

    Raises InputError if the file cannot be loaded.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if certificate is None:
        context.load_default_certs()
        return context
    try:
        context.load_verify_locations(certificate)
    except ssl.SSLError:
        raise InputError(
            f"`certificate`: {certificate} is not a PEM certificate, which begins with {_PEM_HEADER}. Convert a DER "
            "file with `openssl x509 -inform der -in FILE -out camera.pem`."
        ) from None
    except OSError as error:
        raise InputError(f"`certificate`: {certificate}: {error.strerror}.") from None
    return context


def _format_rejection(error: ssl.SSLCertVerificationError, certificate: Path | None) -> str:
    cause = f"the camera's TLS certificate was rejected: {error.verify_message.rstrip('.')}"
    if error.verify_code not in _UNTRUSTED_ISSUER_CODES:
        return f"{cause}. Renew the certificate on the camera, and set `certificate` to a PEM copy of it"
    if certificate is None:
        return f"{cause}. To trust the camera's own certificate, export it as PEM and set `certificate` to that file"
    return f"{cause}. It is neither in `certificate` ({certificate.name}) nor issued by a certificate in that file"


def _open_tls_connection(host: str, port: int, certificate: Path | None, check_hostname: bool) -> ssl.SSLSocket:
    context = create_context(certificate)
    context.check_hostname = check_hostname
    with network.connect(host, port, "Is RTSP over TLS switched on?") as connection:
        try:
            return context.wrap_socket(connection, server_hostname=host)
        except ssl.SSLCertVerificationError as error:
            raise Refused(_format_rejection(error, certificate)) from None
        except OSError as error:
            cause = error.reason if isinstance(error, ssl.SSLError) else error.strerror or "timeout"
            raise Fault(f"the TLS handshake failed ({cause}). Does port {port} serve rtsps://, not rtsp://?") from None


def connect_verified(host: str, port: int, certificate: Path | None) -> ssl.SSLSocket:
    """Return a TLS connection to a verified server.

    A camera's own certificate seldom names its address. If `certificate` holds that very certificate, it identifies the
    camera under any address. Otherwise the server's certificate must be issued for `host`.

    Raises Refused if the certificate is rejected, and Fault if the connection fails.
    """
    if certificate is not None:
        connection = _open_tls_connection(host, port, certificate, check_hostname=False)
        if len(connection.get_verified_chain()) == 1:
            return connection
        connection.close()
    return _open_tls_connection(host, port, certificate, check_hostname=True)


def _relay_bytes(listener: socket.socket, server: ssl.SSLSocket) -> None:
    """Accept one client, and copy bytes between it and `server` until either closes."""
    with server, contextlib.suppress(OSError):
        with listener:
            client = listener.accept()[0]
        # A readable TLS socket may hold only part of a record, or a record without application data.
        server.setblocking(False)
        with client:
            while True:
                for source in select.select([client, server], [], [])[0]:
                    try:
                        data = source.recv(_BUFFER_SIZE)
                    except ssl.SSLWantReadError:
                        continue
                    if not data:
                        return
                    destination = server if source is client else client
                    destination.sendall(data)


def start_tunnel(server: ssl.SSLSocket) -> int:
    """Return a loopback port on which one plaintext connection is relayed to `server`, which the tunnel closes.

    FFmpeg's own TLS always checks the host name, and rejects a certificate with an IP address as its common name.
    """
    listener = socket.create_server((LOOPBACK, 0))
    listener.settimeout(_ACCEPT_TIMEOUT)
    port: int = listener.getsockname()[1]
    threading.Thread(target=_relay_bytes, args=(listener, server), daemon=True).start()
    return port
