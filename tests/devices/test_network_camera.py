"""`rtsps://` against a TLS server on loopback, and the diagnosis of a stream without current frames."""

import contextlib
import select
import shutil
import socket
import ssl
import subprocess
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import rigkit
from emulation_support import make_device_scenario, start_emulators
from rigkit_devices.camera.network import Rtsp
from rigkit_devices.camera.stream_monitor import FrameTiming, StreamMonitor
from runners import get_compile_errors


@pytest.fixture(scope="module")
def camera():
    with start_emulators("rtsp") as running:
        yield running


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """The directory of NAME.pem and NAME.key."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    directory = tmp_path_factory.mktemp("certificates")
    leaf = "-addext basicConstraints=CA:FALSE"
    issued = f"{leaf} -CA authority.pem -CAkey authority.key"
    for name, options in {
        "authority": "-subj /CN=authority",
        "own": "-subj /CN=127.0.0.1",
        "impostor": "-subj /CN=127.0.0.1",
        "own_leaf": f"-subj /O=maker/CN=camera-1 {leaf} -addext subjectAltName=IP:127.0.0.2",
        "issued": f"-subj /CN=camera-1 {issued} -addext subjectAltName=IP:127.0.0.1",
        "other_host": f"-subj /CN=camera-2 {issued} -addext subjectAltName=DNS:camera-2.invalid",
    }.items():
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        command = f"openssl req -x509 {key} -out {name}.pem {options}"
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return directory


@contextlib.contextmanager
def serve_tls(camera, certificate):
    """Terminate TLS in front of the emulator. Yields the URL, and the plaintext that clients sent."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    received = bytearray()
    stop_event = threading.Event()

    def relay_connection(connection):
        with (
            contextlib.suppress(OSError),
            context.wrap_socket(connection, server_side=True) as client,
            socket.create_connection(("127.0.0.1", urlsplit(camera.settings["url"]).port)) as upstream,
        ):
            while not stop_event.is_set():
                for source in select.select([client, upstream], [], [], 0.05)[0]:
                    data = source.recv(65536)
                    if not data:
                        return
                    if source is client:
                        received.extend(data)
                    (upstream if source is client else client).sendall(data)

    def accept_clients(listener):
        while not stop_event.is_set():
            if select.select([listener], [], [], 0.02)[0]:
                threading.Thread(target=relay_connection, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=accept_clients, args=(listener,))
        thread.start()
        try:
            yield f"rtsps://127.0.0.1:{listener.getsockname()[1]}/stream", received
        finally:
            stop_event.set()
            thread.join()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("served", "trusted"),
    [("own", "own"), ("own_leaf", "own_leaf"), ("issued", "authority"), ("other_host", "other_host")],
)
def test_trusted_certificate_gives_frames(camera, certificates, served, trusted):
    with serve_tls(camera, certificates / f"{served}.pem") as (url, received):
        assert camera.failure(url=url, certificate=str(certificates / f"{trusted}.pem")) is None
    assert b"PLAY" in received


@pytest.mark.slow
@pytest.mark.parametrize(
    ("served", "trusted", "cause"),
    [
        ("own", None, "self-signed certificate. To trust the camera's own certificate"),
        ("issued", None, "set `certificate` to that file"),
        ("impostor", "own", "neither in `certificate` (own.pem)"),
        ("other_host", "authority", "not valid for '127.0.0.1'"),
        ("other_host", "issued", "neither in `certificate` (issued.pem)"),
    ],
)
def test_untrusted_certificate_is_refused_before_any_request(camera, certificates, served, trusted, cause):
    with serve_tls(camera, certificates / f"{served}.pem") as (url, received):
        assert cause in camera.failure(url=url, certificate=trusted and str(certificates / f"{trusted}.pem"))
    assert not received


def test_unusable_certificate_setting_does_not_compile():
    Path("camera.der").write_bytes(b"\x30\x82\x01\x00")
    for scheme, file, cause in [
        ("rtsps", "camera.der", "not a PEM certificate"),
        ("rtsps", "absent.pem", "No such file"),
        ("rtsp", "camera.der", "`url` is not encrypted"),
    ]:
        assert cause in get_compile_errors(
            make_device_scenario("rtsp", {"url": f"{scheme}://127.0.0.1:1/", "certificate": file})
        )


def test_scenario_with_a_certificate_can_be_emulated():
    plan = rigkit.load(
        make_device_scenario("rtsp", {"url": "rtsps://127.0.0.1:1/", "certificate": "camera.pem"}), emulate=True
    )
    assert plan.parts["it"].component.settings.certificate is None


@pytest.mark.slow
def test_slow_decoder_is_named_as_the_cause(camera, monkeypatch):
    process_frame = Rtsp.process_image

    def process_frame_slowly(self, image):
        time.sleep(0.1)
        return process_frame(self, image)

    monkeypatch.setattr(Rtsp, "process_image", process_frame_slowly)
    with rigkit.Rig(camera.plan(duration=20, timeout=0.8), record=False) as rig:
        while rig.step() and not any("no sample arrived" in warning for warning in rig.summary.warnings):
            pass
    early_warning, timeout_warning = [warning for warning in rig.summary.warnings if "cannot keep up" in warning]
    assert "sub stream" in early_warning
    assert "no sample arrived within 0.8 s" in timeout_warning
    assert "key frame" not in timeout_warning


def test_other_causes_of_a_timeout_are_distinguished():
    monitor = StreamMonitor()
    assert "no video data" in monitor.diagnose_timeout()
    monitor.has_packets = True
    assert "key frame" in monitor.diagnose_timeout()
    monitor.has_key_frame = True
    for index in range(10):
        monitor.add_frame(FrameTiming(timestamp=index * 0.04, decode_time=0.005, delay=index * 0.2))
    assert "1.8 s late" in monitor.diagnose_timeout()
