"""The live page, in a real browser and through a real WebSocket client, and the terminal's status line."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pytest
import viser
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import fake_components
import rigkit
from emulation_support import wait_until
from motor_plugin import write_motor_scenario
from rigkit.tools.viewer.history import History
from rigkit.tools.viewer.player import Cursor
from runners import RIGKIT, run_cli, start_cli

MARKUP = "<img src=x onerror=window.hacked=1>{1+1}"
PLUGIN = f"""
import numpy as np, rigkit

class Level(rigkit.Scalar):
    pass

class Tank(rigkit.Sensor):
    outputs = {{
        "level": rigkit.Output(Level, unit={MARKUP!r}),
        "window": rigkit.Output(rigkit.Image),
        "note": rigkit.Output(rigkit.Text),
    }}
    real = False

    def read(self, now):
        return {{"level": now, "window": np.full((8, 8), int(now * 20) % 256, np.uint8), "note": {MARKUP!r}}}
"""
# Without a GPU, drawing the 3D scene at the display's rate occupies every core.
FRAME_RATE_LIMIT_SCRIPT = """
window.requestAnimationFrame = callback => setTimeout(() => callback(performance.now()), 500);
window.cancelAnimationFrame = clearTimeout;
"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@contextlib.contextmanager
def start_viewer(*arguments):
    process = start_cli(*arguments, "--view")
    try:
        link = next(line for line in process.stderr if line.startswith("View: ")).split()[1]
        yield process, link
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def open_page(browser, link):
    """Open `link` in a small viewport, since the scene is rendered on the CPU. It must request no other address."""
    with browser.new_context(viewport={"width": 1100, "height": 700}, device_scale_factor=0.5) as context:
        context.add_init_script(FRAME_RATE_LIMIT_SCRIPT)
        page = context.new_page()
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("websocket", lambda socket: requested_urls.append(socket.url))
        page.set_default_timeout(60_000)
        page.goto(link)
        yield page
        assert {url.split("/")[2] for url in requested_urls if url.startswith(("http", "ws"))} == {link.split("/")[2]}


def wait_for_change(read):
    initial_value = read()
    return wait_until(lambda: read() != initial_value, 60)


@pytest.mark.slow
@pytest.mark.extended
def test_page_shows_the_scan_and_its_stop_button_backs_the_probe_off(browser, scan_folder):
    command = "run", "ultrasound-scan", "--duration", "600", "--no-report", "--out", "out", "--json"
    with start_viewer(*command) as (process, link), open_page(browser, link) as page:
        force = page.locator(".uplot", has_text="contact.wrench (N)")
        expect(force).to_contain_text("limit 15")
        expect(page.locator(".rigkit-devices tr", has_text="wrist")).to_contain_text("ok, 100 Hz")
        expect(page.locator(".uplot", has_text="Loop: longest tick")).to_be_visible()
        assert wait_for_change(lambda: force.locator("canvas").evaluate("canvas => canvas.toDataURL()"))
        images = page.locator("img[src^=blob]")
        expect(images).to_have_count(2)
        assert wait_for_change(lambda: images.last.get_attribute("src"))
        wait_until(lambda: rigkit.Recording("out").end_time > 6, 60)
        page.get_by_role("button", name="Stop").dispatch_event("click")
        summary = json.loads(process.communicate(timeout=120)[0])
        expect(page.locator(".rigkit-state")).to_contain_text("stopped from the viewer")
    assert (process.returncode, summary["status"], summary["reason"]) == (130, "interrupted", "stopped from the viewer")
    true_state = rigkit.Recording("out").read("patient.wrench", "patient.clearance")
    wrench = true_state["patient.wrench"]
    assert wrench.values[wrench.times <= summary["stop_s"]][-1, 2] < -8
    assert not wrench.values[-1].any()
    assert true_state["patient.clearance"].values[-1] > 0.05


@pytest.mark.slow
@pytest.mark.extended
def test_replay_of_a_plugins_signals_follows_the_slider_and_escapes_text(browser):
    Path("tank.py").write_text(PLUGIN)
    name = f"{MARKUP}.yaml"
    Path(name).write_text("rate: 20\ncomponents: {tank: {use: tank}}\nlimits: [{signal: tank.level, max: 40}]")
    run_cli("run", name, "--plugin", "tank.py", "--no-report", "--out", "out", code=3)
    with start_viewer("replay", "out") as (process, link), open_page(browser, link) as page:
        state = page.locator(".rigkit-state")
        expect(page.locator(".uplot", has_text=f"tank.level ({MARKUP})")).to_contain_text("limit 40")
        expect(page.locator(".rigkit-texts")).to_contain_text(MARKUP)
        expect(page.get_by_text(MARKUP, exact=True).first).to_be_visible()
        expect(page.locator("img[src^=blob]")).to_have_count(1)
        page.get_by_role("slider").first.press("End")
        expect(state).to_contain_text("Safety stop at 40.0 s")
        expect(state).to_contain_text(f"above 40 {MARKUP}")
        page.get_by_role("slider").first.press("Home")
        expect(state).to_contain_text("at 0.0 s")
        page.get_by_role("checkbox").first.dispatch_event("click")
        expect(state).not_to_contain_text("at 0.0 s")
        assert page.evaluate("window.hacked") is None
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


@pytest.mark.slow
@pytest.mark.extended
def test_live_page_plots_a_custom_measure_and_explains_one_that_it_cannot(browser):
    write_motor_scenario("total: 12, locked: 9")
    with (
        start_viewer("run", "motors.yaml", "--plugin", "motors.py", "--no-record") as (process, link),
        open_page(browser, link) as page,
    ):
        plot = page.locator(".uplot", has_text="limit 12")
        expect(plot).to_contain_text("motors.current (A)")
        expect(plot).to_contain_text("total")
        assert wait_for_change(lambda: plot.locator("canvas").evaluate("canvas => canvas.toDataURL()"))
        expect(page.locator(".rigkit-note")).to_contain_text("locked (9 A) has no plot: its measure cannot be sent")
        page.get_by_role("button", name="Stop").dispatch_event("click")
        assert process.wait(60) == 130
        expect(page.locator(".rigkit-state")).to_contain_text("stopped from the viewer")


def test_seeking_restores_the_recorded_samples(scan_folder):
    recording = rigkit.Recording(scan_folder)
    series_by_name = recording.read("arm.pose", "camera.image")
    history = History(recording.manifest)
    cursor = Cursor(recording, history)
    for target_time in [*np.random.default_rng(0).uniform(1, recording.end_time, 8), recording.end_time]:
        cursor.seek_to(target_time)
        for name, series in series_by_name.items():
            assert np.array_equal(
                history.latest_values[name], series.values[np.searchsorted(series.times, target_time, "right") - 1]
            )
        times = series_by_name["arm.pose"].times
        assert np.array_equal(
            history.get_recent_rows("arm.pose")[0], times[(target_time - 10 <= times) & (times <= target_time)]
        )
    assert (history.phase, history.status) == ("stopped", "completed")


@pytest.fixture
def viewed_rig(children):
    """A rig on wall time with large images, its viewer, and the viewer's process."""
    camera = {
        "use": fake_components.Script,
        "kind": rigkit.Image,
        "rate": 30,
        "says": lambda now: np.zeros((480, 640), np.uint8),
    }
    scenario = fake_components.make_chain_scenario(duration=3)
    scenario["components"]["camera"] = camera
    rig = rigkit.Rig(scenario, realtime=True)
    with rigkit.Viewer(rig) as viewer:
        yield rig, viewer, *children()


def test_server_refuses_a_wrong_key_and_a_foreign_origin(viewed_rig):
    _, viewer, process = viewed_rig
    origin, key = viewer.link.rstrip("/").rsplit("/", 1)
    listening_addresses = [
        connection.laddr.ip for connection in process.net_connections() if connection.status == psutil.CONN_LISTEN
    ]
    assert listening_addresses == ["127.0.0.1"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert "frame-ancestors 'none'" in opener.open(viewer.link).headers["Content-Security-Policy"]
    for path in ("", "index.html", key[:-1], f"x/{key}"):
        with pytest.raises(urllib.error.HTTPError, match="403"):
            opener.open(f"{origin}/{path}")
    address = origin.replace("http", "ws")
    options = {"subprotocols": [f"viser-v{viser.__version__}"], "proxy": None}
    for path, site in (("", origin), (key, "http://127.0.0.1:1"), (key, "null")):
        with pytest.raises(InvalidStatus, match="403"), connect(f"{address}/{path}", origin=site, **options):
            pass
    assert not viewer.opened.is_set()
    with connect(f"{address}/{key}", origin=origin, max_size=None, **options) as socket:
        assert socket.recv(30)


@pytest.mark.slow
@pytest.mark.parametrize("process_action", ["suspend", "kill"])
def test_a_frozen_or_crashed_viewer_does_not_block_the_loop(viewed_rig, process_action):
    """The pipe holds less than one image, so a loop that waited for the viewer would never end."""
    rig, _, process = viewed_rig
    getattr(process, process_action)()
    summary = rig.run()
    assert (summary.status, summary.reason) == ("completed", "the duration of 3 s is over")
    assert summary.missed_ticks < 30  # A busy machine misses a few by itself. benchmarks/viewer.py counts them.
    assert any("viewer has failed" in text for text in summary.warnings) == (process_action == "kill")
    if process_action == "suspend":
        process.kill()


def test_viewer_that_cannot_start_raises_the_cause_and_leaves_no_process(monkeypatch, children):
    rig = rigkit.Rig(fake_components.make_chain_scenario())
    manifest = rig.describe()
    manifest["components"]["sink"]["solids"] = [{"kind": "torus"}]
    monkeypatch.setattr(rig, "describe", lambda: manifest)
    with pytest.raises(rigkit.Fault, match=r"the viewer failed to start: .*torus") as raised, rigkit.Viewer(rig):
        pass
    assert isinstance(raised.value.__cause__, KeyError)
    assert not children()


def test_watched_simulation_runs_in_real_time_with_the_same_results_and_no_secrets(monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2secret")
    scenario = fake_components.make_chain_scenario(duration=0.5)
    glimpses = []
    scenario["components"]["talker"] = {"use": fake_components.Talker, "words": "${PASSWORD}"}
    rig = rigkit.Rig(scenario)
    rig.watch(glimpses.append)
    summary = rig.run()
    samples = [sample for glimpse in glimpses for sample in glimpse.samples]
    assert summary.wall_s > 0.35
    assert [value for name, _, _, value in samples if name == "sum.out"] == [tick / 100 for tick in range(50)]
    assert "hunter2" not in str(samples)
    assert "talker.words gave samples that hold a password" in summary.warnings[0]
    assert glimpses[-1].phase == "stopped"


def test_a_stop_requested_before_the_rig_opens_moves_nothing():
    rig = rigkit.Rig(fake_components.make_chain_scenario())
    rig.stop("too soon", "interrupted")
    assert rig.run().reason == "too soon"
    assert not rig.plan.parts["sink"].component.seen("write")


@pytest.mark.slow
def test_a_terminal_shows_progress_and_the_limited_signal():
    pty = pytest.importorskip("pty")
    Path("tank.py").write_text(PLUGIN.replace(repr(MARKUP), repr("\x1b[2J")))
    Path("t.yaml").write_text("rate: 20\ncomponents: {tank: {use: tank}}\nlimits: [{signal: tank.level, max: 40}]")
    master_fd, slave_fd = pty.openpty()
    command = [
        RIGKIT,
        "run",
        "t.yaml",
        "--plugin",
        "tank.py",
        "--realtime",
        "--duration",
        "1.5",
        "--no-record",
        "--json",
    ]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=slave_fd, env=environment, check=True)
    time.sleep(0.1)
    terminal_output = os.read(master_fd, 100_000).decode()
    assert json.loads(result.stdout)["status"] == "completed"
    assert all(
        fragment in terminal_output
        for fragment in ("run  [#", "of 1.5 s", "tank.level max", "(limit 40)", "tank.note \\x1b[2J")
    )
    assert "\x1b[2J" not in terminal_output
