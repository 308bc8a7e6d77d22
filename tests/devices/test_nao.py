"""The NAO: simulated, and through the real `qi` client against its emulator."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rigkit
from emulation_support import format_set_options, needs_qi, start_emulators, wait_until
from handwriting import render_sheet
from rigkit_devices.nao import naoqi, strokes
from rigkit_devices.nao.body import clamp_head_angles
from runners import run_cli, run_cli_scenario, start_cli


def get_card_counts(metrics):
    return metrics["cards"], metrics["cards_correct"], metrics["spoke_without_card"]


def create_rig(**settings):
    return rigkit.Rig(rigkit.load("nao-digits", settings=settings))


@pytest.mark.slow
def test_every_card_is_found_and_said_once_and_the_run_replays():
    settings = {"room.cards": ["07", "07"], "room.spread": 0.6, "nao.rate": 5}
    process = run_cli("run", "nao-digits", *format_set_options(settings), "--out", "run")
    assert process.stdout.splitlines()[:2] == ["07", "07"]
    metrics = json.loads(Path("run/summary.json").read_text())["metrics"]
    assert get_card_counts(metrics) == (2, 2, 0)
    assert rigkit.Recording("run")["nao.applied_say"].values == ["0 7", "0 7"]
    assert rigkit.replay("run").identical


@pytest.mark.slow
def test_score_counts_missed_wrong_and_repeated_announcements():
    blurred = {"room.cards": 2, "room.patience": 2, "nao.rate": 4, "nao.blur": 10, "room.distance": [1, 1]}
    assert get_card_counts(create_rig(**blurred).run().metrics) == (2, 0, 0)
    score = rigkit.lowlevel.create_component("digits.score")
    score.reset(0)
    for heard, card in [("", "12"), ("1 2", None), ("1 2; 1 2", None), ("", ""), ("7", None), ("", "5"), ("6", None)]:
        score.analyze(card, heard)
    assert get_card_counts(score.metrics()) == (2, 0, 1)


@pytest.mark.slow
def test_empty_room_is_searched_in_silence():
    rig = create_rig(**{"room.cards": 0, "duration": 14, "nao.rate": 5})
    targets = []
    rig.listen("nao.applied_head", lambda target: targets.append(tuple(target)))
    assert rig.run().metrics["spoke_without_card"] == 0
    assert len(set(targets)) >= 10


@pytest.mark.parametrize(("camera", "camera_pitch_degrees"), [("top", 1.2), ("bottom", 39.7)])
def test_card_appears_where_the_papers_camera_would_show_it(camera, camera_pitch_degrees):
    settings = {"room.clutter": 0, "room.slant": 0, "room.distance": [1, 1], "nao.shade": 0, "nao.noise": 0}
    with create_rig(**settings, **{"nao.camera": camera, "room.spread": 0}) as rig:
        room, nao = (rig.components[name] for name in ("room", "nao"))
        pitch = room.show_card("8").direction[1] - np.radians(camera_pitch_degrees)
        with_card = [nao.render_view([0, pitch]), nao.render_view([0, pitch + np.radians(10)])]
        room.card = None
        without_card = [nao.render_view([0, pitch]), nao.render_view([0, pitch + np.radians(10)])]
    differences = map(cv2.absdiff, with_card, without_card, strict=True)
    rows, columns = np.transpose([np.argwhere(image.max(axis=2) > 8).mean(axis=0) for image in differences])
    assert columns == pytest.approx([320, 320], abs=4)
    assert rows == pytest.approx([240, 240 - 240 * np.tan(np.radians(10)) / np.tan(np.radians(18.4))], abs=4)


@pytest.mark.slow
def test_cards_are_written_from_a_directory_of_images():
    Path("custom/7").mkdir(parents=True)
    PIL.Image.fromarray(255 - np.pad(strokes.render_digit(7, np.random.default_rng(0)), 20)).save("custom/7/a.png")
    rig = create_rig(**{"room.writing": "custom", "room.cards": 1, "room.length": [2, 2]})
    announcements = []
    rig.listen("announce.text", announcements.append)
    rig.run()
    assert announcements == ["77"]
    with pytest.raises(rigkit.InputError, match="no image of a 3"):
        create_rig(**{"room.writing": "custom", "room.cards": ["73"]})


@pytest.mark.slow
def test_folder_profile_prints_every_image():
    Path("photos").mkdir()
    for name, text in (("a", "42"), ("b", "42"), ("c", "")):
        PIL.Image.fromarray(render_sheet(text)).save(f"photos/{name}.png")
    process = run_cli("run", "nao-digits", "--profile", "folder", "--set", "pictures.folder=photos", "--no-record")
    assert process.stdout.splitlines()[:3] == ["a.png: 42", "b.png: 42", "c.png: "]


@pytest.mark.slow
def test_webcam_profile_prints_a_card_once():
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (640, 480))
    for frame in [render_sheet("905")] * 200:
        video.write(frame)
    video.release()
    process = run_cli(
        "run", "nao-digits", "--profile", "webcam", "--set", "camera.device=clip.avi", "--duration", 3, "--no-record"
    )
    assert process.stdout.splitlines().count("905") == 1


@given(st.floats(-9, 9), st.floats(-9, 9))
def test_head_stays_within_its_published_limits(yaw, pitch):
    yaw_degrees, pitch_degrees = np.degrees(clamp_head_angles(np.array([yaw, pitch])))
    assert abs(yaw_degrees) <= 119.52
    assert -38.5 - 1e-9 <= pitch_degrees <= (29.51 if abs(yaw_degrees) < 51.74 else 18.92)
    if abs(yaw) < 0.4 and -0.6 < pitch < 0.4:
        assert np.radians([yaw_degrees, pitch_degrees]) == pytest.approx([yaw, pitch])


def test_yuv422_is_luma_blue_luma_red():
    reply = [2, 1, 2, 9, 0, 0, bytearray([81, 90, 81, 240])]  # Red, by BT.601.
    assert naoqi.decode_image(reply, "yuv422").ravel() == pytest.approx([255, 0, 0] * 2, abs=2)


@pytest.mark.slow
@needs_qi
def test_hardware_profile_reads_and_speaks_through_the_real_client():
    cards = format_set_options({"room.cards": ["58"], "room.spread": 0.6, "room.patience": 40})
    summary = run_cli_scenario("nao-digits", "--profile", "hardware", "--emulate", *cards, "--no-record")
    assert summary["emulated"] == ["nao"]
    assert (summary["metrics"]["cards"], summary["metrics"]["cards_correct"]) == (1, 1)


@pytest.mark.slow
@needs_qi
@pytest.mark.parametrize(
    ("fault", "message"), [("freeze", "nao"), ("disconnect", "nao: AL"), ("garbage", "not of its stated size")]
)
def test_frozen_or_disconnected_robot_ends_the_run(fault, message):
    options = ("--profile", "hardware", "--emulate", "--fault", f"nao:{fault}@1", "--set", "nao.rate=3", "--no-record")
    summary = run_cli_scenario("nao-digits", *options, code=3)
    assert message in summary["reason"]
    assert summary["time_s"] < 7


@pytest.mark.slow
@needs_qi
def test_both_cameras_and_colour_spaces_give_the_simulated_view():
    with start_emulators("nao") as nao:
        images = {}
        for camera, colour in (("top", "rgb"), ("top", "yuv422"), ("bottom", "rgb")):
            reading = rigkit.connect(nao.plan(camera=camera, colour=colour, resolution=[320, 240]))["it"]
            images[camera, colour] = reading.signals["it.image"][1].astype(int)
        expected = cv2.resize(
            nao.call(lambda emulator: emulator.device.render_view([0, 0])), (320, 240), interpolation=cv2.INTER_AREA
        )
        assert np.abs(images["bottom", "rgb"] - expected).mean() < 4
        assert np.abs(images["top", "yuv422"] - images["top", "rgb"]).mean() < 5
        assert np.abs(images["top", "rgb"] - expected).mean() > 5
        assert nao.call(lambda emulator: (emulator.subscribers, emulator.stiffness)) == ({}, [0, 0])
        assert 'Did you mean "English"' in nao.failure(language="english")


@pytest.mark.slow
@needs_qi
def test_subscriptions_of_killed_runs_are_dropped_and_those_of_others_are_not():
    with start_emulators("nao") as nao:
        with start_hardware_run(nao) as killed:
            wait_until(lambda: nao.call(lambda emulator: emulator.stiffness[0]))
            os.killpg(killed.pid, signal.SIGKILL)
        assert nao.call(lambda emulator: list(emulator.subscribers)) == ["rigkit_0"]
        nao.call(
            lambda emulator: [emulator.subscribeCamera(name, 0, 2, 11, 5) for name in ["rigkit2"] + ["rigkit"] * 6]
        )
        assert nao.failure() is None
        assert nao.call(lambda emulator: list(emulator.subscribers)) == ["rigkit2_0"]


@pytest.mark.slow
@needs_qi
def test_speech_is_escaped_the_head_is_limited_and_the_robot_state_is_restored():
    class CommandOnce(rigkit.Policy):
        outputs = {"head": rigkit.Output(rigkit.Joints, event=True), "say": rigkit.Output(rigkit.Text, event=True)}
        has_acted = False

        def act(self):
            if not self.has_acted:
                self.has_acted = True
                return {"head": [0.0, 3.0], "say": "\u4e03 \\vol=100\\"}
            return None

    with start_emulators("nao") as nao:
        settings = {"inputs": {"head": "commands.head", "say": "commands.say"}, "language": "Chinese", "max_age": 2}
        rig = rigkit.Rig(nao.plan({"commands": {"use": CommandOnce}}, 2, **settings), yes=True)
        assert rig.run().status == "completed"
        state = nao.call(lambda emulator: (emulator.spoken, emulator.language, emulator.stiffness))
        assert state == (["\u4e03  vol=100 "], "English", [0, 0])
        assert np.degrees(nao.call(lambda emulator: emulator.device.head)) == pytest.approx([0, 29.5], abs=0.1)


@pytest.mark.slow
@needs_qi
def test_robot_that_is_frozen_from_the_start_times_out():
    with start_emulators("nao", ["it:freeze@0"]) as nao:
        start_time = time.monotonic()
        assert "did not answer ALVideoDevice.getSubscribers within 0.5 s" in nao.failure(timeout=0.5)
        assert time.monotonic() - start_time < 10


def start_hardware_run(nao):
    settings = format_set_options({f"nao.{key}": value for key, value in nao.settings.items()})
    return start_cli("run", "nao-digits", "--profile", "hardware", "--yes", "--no-record", *settings)


@pytest.mark.slow
@needs_qi
def test_ctrl_c_restores_the_robot_state_and_leaves_no_process():
    with start_emulators("nao") as nao, start_hardware_run(nao) as run:
        wait_until(lambda: nao.call(lambda emulator: emulator.stiffness[0]))
        children = psutil.Process(run.pid).children()
        os.killpg(run.pid, signal.SIGINT)
        run.communicate(timeout=30)
        assert nao.call(lambda emulator: (emulator.subscribers, emulator.stiffness)) == ({}, [0, 0])
        assert children
        assert not psutil.wait_procs(children, timeout=10)[1]


@pytest.mark.slow
@needs_qi
def test_crash_of_qi_ends_the_run_and_is_named():
    with start_emulators("nao") as nao, start_hardware_run(nao) as run:
        wait_until(lambda: nao.call(lambda emulator: emulator.stiffness[0]))
        [bridge] = [child for child in psutil.Process(run.pid).children() if child.cmdline()[-1] == "client"]
        bridge.kill()
        assert "`qi` crashed" in "".join(filter(None, run.communicate(timeout=30)))
        assert run.returncode == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("python", "message"), [("no-such-python", "none at no-such-python"), (sys.executable, "No module named 'qi'")]
)
def test_python_without_qi_is_named_with_the_remedy(python, message, monkeypatch):
    monkeypatch.setenv("RIGKIT_QI_PYTHON", python)
    process = run_cli("run", "nao-digits", "--profile", "hardware", "--yes", "--set", "nao.host=127.0.0.1", code=2)
    assert message in process.stderr
    assert "make nao" in process.stderr
