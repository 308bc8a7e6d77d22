"""The force sensor, cameras and scanner, through their real client libraries."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pyigtl
import pytest
import serial
from pymodbus.client import ModbusSerialClient

import rigkit
from emulation_support import AGE, PASSWORD, SENSORS, make_device_scenario, start_emulators, wait_until
from rigkit.kit.stream import Acquired, Stream
from rigkit_devices.camera.network import Address
from runners import get_compile_errors, run_cli, run_cli_scenario


def read_samples(plan, signal_name="it.image", sample_count=1):
    samples = []
    with rigkit.Monitor(plan) as monitor:
        while len(samples) < sample_count:
            assert not monitor.failures
            assert monitor.now < 30
            samples += filter(None, [monitor.step().get(signal_name)])
    return samples


def reserve_closed_port():
    """Return a socket that is bound to a loopback port, and does not listen."""
    reserved_socket = socket.socket()
    reserved_socket.bind(("127.0.0.1", 0))
    return reserved_socket


def make_consumer(use):
    """Return an analyzer that depends on the device `use`."""
    signal_type, port = (rigkit.Wrench, "wrench") if use.startswith("ft300") else (rigkit.Image, "image")
    members = {"inputs": {"x": rigkit.Input(signal_type)}, "quick": True, "analyze": lambda self, x: None}
    return {"use": type("User", (rigkit.Analyzer,), members), "inputs": {"x": f"it.{port}"}}


@pytest.mark.slow
@pytest.mark.parametrize("fault_type", ["freeze", "disconnect", "garbage"])
@pytest.mark.parametrize("use", SENSORS[1:])
def test_fault_on_the_wire_of_a_sensor_in_use_ends_the_run(use, fault_type):
    plan = rigkit.load(make_device_scenario(use, {"max_age": AGE}, user=make_consumer(use)), duration=20, emulate=True)
    summary = rigkit.Rig(plan, out="run", faults=[f"it:{fault_type}@0.7"]).run()
    assert summary.status in ("fault", "safety_stop")
    assert summary.reason.startswith(("it:", "it."))
    assert 0.7 <= summary.stop_s <= summary.time_s < 3.7
    recording = rigkit.Recording("run")
    assert recording.figures["summary"]["reason"] == summary.reason
    stamps = recording[plan.parts["user"].wires["x"].signal].stamps
    assert len(stamps) > 3
    assert stamps[-1] < 0.7 + AGE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("use", "fault_type"), [("hikvision", "freeze"), ("openigtlink", "garbage"), ("ft300", "disconnect")]
)
def test_sensor_that_only_feeds_the_recording_reconnects_and_the_gap_is_reported(use, fault_type):
    plan = rigkit.load(make_device_scenario(use, {}), duration=30, emulate=True)
    with rigkit.Rig(plan, faults=[f"it:{fault_type}@0.5-1.6"]) as rig:
        while rig.step() and not any("gap" in warning for warning in rig.summary.warnings):
            pass
    assert rig.summary.status == "completed"
    assert 1.6 < rig.now < 20


@pytest.mark.slow
def test_delayed_sample_keeps_its_age():
    class Delayed(Stream):
        outputs = {"number": rigkit.Output(rigkit.Scalar)}

        def samples(self):
            clock = rigkit.DeviceClock()
            start = time.perf_counter()
            while True:
                elapsed = time.perf_counter() - start
                # After 0.5 s, samples arrive at a tenth of the rate at which they were acquired.
                yield Acquired(elapsed, clock(1000 + min(elapsed, 0.45 + elapsed / 10)))
                time.sleep(0.01)

    sensor = {"use": Delayed, "max_age": AGE}
    scenario = {"duration": 10, "components": {"it": sensor}, "limits": [{"signal": "it.number", "max": 99}]}
    assert "it.number is stale" in rigkit.Rig(scenario).run().reason


@pytest.mark.slow
def test_ft300_emulator_answers_pymodbus_only_at_its_baud_rate():
    with start_emulators("ft300") as sensor:
        with ModbusSerialClient(sensor.settings["port"], baudrate=19200, timeout=5) as client:
            registers = client.read_holding_registers(180, count=6, device_id=9).registers
            assert np.allclose(np.array(registers, np.uint16).view(np.int16)[:2] / 100, [12, -19], atol=0.6)
            assert not client.write_registers(410, [0x0200], device_id=9).isError()
        assert sensor.call(lambda emulator: emulator.is_streaming)
        with serial.Serial(sensor.settings["port"], 115200, timeout=5) as port:
            assert port.read(640)[320:].count(b"\x20\x4e") < 3
        # The driver does not stop a stream that it did not start.
        assert sensor.failure() is None
        assert sensor.call(lambda emulator: emulator.is_streaming)


@pytest.mark.slow
def test_ft300_loses_no_frame_to_bursts_and_stops_the_stream_that_it_started():
    with start_emulators("ft300") as sensor:
        stamps = [stamp for _, stamp in read_samples(sensor.plan(), "it.wrench", 120)]
        # Frames of one burst are 10 ms apart. Keeping only the newest would leave every step near 16 ms or more.
        assert np.sum(np.abs(np.diff(stamps) - 0.01) < 0.001) > 15
        wait_until(lambda: not sensor.call(lambda emulator: emulator.is_streaming))


@pytest.mark.slow
def test_ft300_reading_that_repeats_is_not_fresh():
    with start_emulators("ft300.tcp") as sensor:
        with rigkit.Rig(sensor.plan({"user": make_consumer("ft300")}, duration=10, max_age=AGE)) as rig:
            while rig.phase == "settle":
                rig.step()
            sensor.call(lambda emulator: setattr(emulator.device, "read", lambda: np.ones(6)))
            rig.run()
        assert "it.wrench is stale" in rig.summary.reason


@pytest.mark.slow
def test_ft300_reports_why_its_port_fails():
    with start_emulators("ft300") as sensor:
        assert "no such port" in sensor.failure(port="nowhere")
        with serial.Serial(sensor.settings["port"], exclusive=True):
            assert "another program" in sensor.failure()
        controller_descriptor, port_descriptor = os.openpty()
        assert "powered" in sensor.failure(port=os.ttyname(port_descriptor), connect_timeout=0.5)
        os.close(controller_descriptor)
        os.close(port_descriptor)
    Path("locked").touch(0)
    code = (
        "import os, fastcrc, rigkit, serial.tools.list_ports\n"
        "sensor = rigkit.lowlevel.create_component('ft300', {'port': 'locked'})\n"
        "sensor.period = 0.01; rigkit.Latest, rigkit.lowlevel.set_realtime_priority\n"
        "os.geteuid() or os.seteuid(65534)\n"
        "sensor.open()"
    )
    assert "no permission" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


@pytest.mark.slow
def test_password_works_and_appears_nowhere_and_a_wrong_one_is_tried_once():
    with start_emulators("hikvision") as camera:
        port = camera.settings["port"]
        Path("s.yaml").write_text(
            f"components:\n  a: {{use: hikvision, host: 127.0.0.1, port: {port}, password: '${{WORD}}'}}\n"
            f"  b: {{use: rtsp, url: 'rtsp://admin:{PASSWORD}@127.0.0.1:{port}/Streaming/Channels/102'}}"
        )
        accepted_run = run_cli("run", "s.yaml", "--duration", 1, "--out", "accepted", env={"WORD": PASSWORD})
        assert len(rigkit.Recording("accepted")["b.image"].stamps) > 0
        rejected_run = run_cli("run", "s.yaml", "--out", "rejected", env={"WORD": PASSWORD + "x"}, code=3)
        assert "a failed to open: the camera rejected the login" in rejected_run.stdout
        assert camera.call(lambda emulator: emulator.rejected_login_count) == 1
        assert "no such stream" in camera.failure(channel=2)
    files = b"".join(file.read_bytes() for file in Path().glob("*/*")).decode("latin-1")
    for spelling in ("w/rd", "w%2Frd"):
        assert (
            spelling
            not in accepted_run.stdout + accepted_run.stderr + rejected_run.stdout + rejected_run.stderr + files
        )


@pytest.mark.slow
def test_login_that_is_rejected_on_reconnecting_is_not_tried_again():
    with start_emulators("hikvision") as camera, rigkit.Rig(camera.plan(duration=30)) as rig:
        camera.call(lambda emulator: setattr(emulator, "_password", "changed"))
        camera.call(lambda emulator: emulator.server.links[0].close())
        while rig.step() and not any("rejected the login" in warning for warning in rig.summary.warnings):
            pass
        time.sleep(1.2)
        assert camera.call(lambda emulator: emulator.rejected_login_count) == 1


def test_rtsp_url_is_checked_without_being_shown():
    text = get_compile_errors(make_device_scenario("rtsp", {"url": f"http://admin:{PASSWORD}@127.0.0.1/"}))
    assert "rtsp://HOST" in text
    assert "w/rd" not in text


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="mediamtx, an independent RTSP server, is not installed")
def test_hikvision_reads_from_mediamtx():
    with reserve_closed_port() as reserved_socket:
        port = reserved_socket.getsockname()[1]
    disabled_protocols = "".join(
        f"{name}: false\n" for name in ("rtmp", "hls", "webrtc", "srt", "api", "metrics", "playback")
    )
    Path("m.yml").write_text(
        f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\nrtspAuthMethods: [digest]\n"
        f"{disabled_protocols}paths: {{all: }}\n"
        "authInternalUsers: [{user: admin, pass: 'p@ss#+&1', permissions: [{action: read}, {action: publish}]}]"
    )
    stop_event = threading.Event()

    def publish_frames():
        url = Address("127.0.0.1", port, "/Streaming/Channels/101", "admin", "p@ss#+&1").format_url()
        with av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as container:
            stream = container.add_stream("libx264", 25, {"tune": "zerolatency", "g": "25"}, width=320, height=240)
            while not stop_event.wait(0.04):
                image = np.full((240, 320, 3), (200, 90, 30), np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))

    with subprocess.Popen(["mediamtx", "m.yml"], stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout if "listener opened" in line or "started" in line)
            publisher = threading.Thread(target=publish_frames)
            publisher.start()
            next(line for line in server.stdout if "is publishing" in line or "is available" in line)
            plan = rigkit.load(
                make_device_scenario("hikvision", {"host": "127.0.0.1", "port": port, "password": "p@ss#+&1"})
            )
            assert np.allclose(read_samples(plan, sample_count=20)[-1].value, (200, 90, 30), atol=4)
        finally:
            stop_event.set()
            publisher.join()
            server.terminate()


@pytest.mark.slow
@pytest.mark.parametrize("use", ["hikvision", "usb_camera"])
def test_received_image_matches_the_simulated_one(use):
    with start_emulators(use) as camera:
        received = read_samples(camera.plan())[0].value
        expected = camera.call(lambda emulator: emulator.device.read(0.0))
    assert np.median(np.abs(received.astype(int) - expected), axis=(0, 1)).max() <= 4


@pytest.fixture
def screen():
    """A scanner's screen: a red name above an image that is bright on its left."""
    frame = np.zeros((120, 160, 3), np.uint8)
    frame[:20] = (0, 0, 255)
    frame[40:100, 20:60] = 200
    writer = cv2.VideoWriter("screen.avi", cv2.VideoWriter_fourcc(*"FFV1"), 25, (160, 120))
    for _ in range(100):
        writer.write(frame)
    writer.release()


@pytest.mark.slow
def test_name_on_a_scanners_screen_is_cropped_before_recording(screen):
    grabber = "{use: usb_camera, device: screen.avi, crop: [20, 40, 100, 100], flip: horizontal, pixel: [2e-4, 4e-4]}"
    Path("s.yaml").write_text(f"components: {{it: {grabber}}}")
    assert run_cli_scenario("s.yaml", "--duration", 1, "--no-report", "--out", "run")["real"] == ["it"]
    recording = rigkit.Recording("run")
    assert set(recording["it.pixel"].values.ravel()) == {4e-4}
    images = np.array(list(recording["it.image"].values), int)
    assert images.shape[1:] == (60, 40, 3)
    assert np.ptp(images, axis=3).max() < 10  # No red.
    assert images[:, :, :18].max() < 20 < 180 < images[:, :, 22:].min()


@pytest.mark.slow
def test_usb_camera_reports_invalid_settings(screen):
    def get_failure(**settings):
        plan = rigkit.load(make_device_scenario("usb_camera", {"device": "screen.avi"} | settings))
        return rigkit.connect(plan)["it"].failure

    assert "the images are 160 x 120" in get_failure(crop=[0, 0, 640, 480])
    assert "delivers 160 x 120" in get_failure(resolution=[640, 480])
    assert "plugged in" in get_failure(device="video9")
    assert "not a corner and a size" in get_compile_errors(
        make_device_scenario("usb_camera", {"device": 0, "crop": [300, 100, 200, 400]})
    )


@contextlib.contextmanager
def start_pyigtl_server(*names, image):
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    server = pyigtl.OpenIGTLinkServer(port=0)
    stop_event = threading.Event()

    def send_images():
        while not stop_event.wait(0.03):
            for name in names if server.is_connected() else ():
                server.send_message(pyigtl.ImageMessage(image[None], device_name=name), wait=False)

    sender = threading.Thread(target=send_images)
    sender.start()
    try:
        yield {"host": "127.0.0.1", "port": server.server_address[1]}
    finally:
        stop_event.set()
        sender.join()
        server.stop()
        for number, handler in handlers.items():
            signal.signal(number, handler)


@pytest.mark.slow
def test_openigtlink_reads_a_pyigtl_server_and_lists_its_images():
    image = np.random.default_rng(0).integers(0, 256, (480, 640), np.uint8)
    with start_pyigtl_server("Image_Reference", "Depth", image=image) as address:
        plan = rigkit.load(make_device_scenario("openigtlink", address | {"device": "Image_Reference"}))
        assert all(np.array_equal(value, image) for value, _ in read_samples(plan, sample_count=3))
    for settings in ({}, {"device": "Image", "connect_timeout": 1.5}):
        with start_pyigtl_server("Image_Reference", "Depth", image=image) as address:
            plan = rigkit.load(
                make_device_scenario("openigtlink", address | settings, user=make_consumer("openigtlink"))
            )
            assert "one of: Image_Reference, Depth" in rigkit.connect(plan)["it"].failure


@pytest.mark.slow
def test_keep_alives_of_a_frozen_scanner_are_not_frames():
    with start_emulators("openigtlink") as scanner:
        scanner.call(lambda emulator: setattr(emulator, "is_paused", True))
        assert "frozen" in scanner.failure(connect_timeout=0.7)


@pytest.mark.slow
def test_check_reports_every_failure_together():
    with reserve_closed_port() as reserved_socket, start_emulators("hikvision") as camera:
        Path("s.yaml").write_text(
            "components:\n  wrist: {use: ft300, port: nowhere}\n"
            f"  probe: {{use: openigtlink, host: 127.0.0.1, port: {reserved_socket.getsockname()[1]}}}\n"
            f"  side: {{use: hikvision, host: 127.0.0.1, port: {reserved_socket.getsockname()[1]}}}\n"
            f"  top: {{use: hikvision, host: 127.0.0.1, port: {camera.settings['port']}, password: wrong}}\n"
            f"  good: {{use: hikvision, host: 127.0.0.1, port: {camera.settings['port']}, password: '{PASSWORD}'}}"
        )
        result = run_cli("check", "s.yaml", "--connect", code=3)
    assert "320 x 240 pixels" in result.stdout
    causes = ("no such port", "Is PlusServer running?", "Is RTSP switched on?", "rejected the login")
    assert [cause in line for cause, line in zip(causes, result.stderr.splitlines(), strict=True)] == [True] * 4


def test_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "serial", None)
    with pytest.raises(rigkit.InputError, match=r'pip install "\.\[hardware\]"'):
        rigkit.Rig(make_device_scenario("ft300", {"port": "nowhere"})).run()
