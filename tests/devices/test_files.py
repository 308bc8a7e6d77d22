"""File sensors, images, and `rigkit analyze`."""

import json
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

import fake_components
import rigkit
from fake_components import run_scenario
from rigkit.kit.picture import read_image
from runners import get_compile_errors, run_cli


@pytest.fixture
def image_directory():
    """Twelve images, each with a brightness of ten times its number."""
    Path("图片 a").mkdir()
    for number in range(1, 13):
        PIL.Image.new("L", (32, 24), 10 * number).save(f"图片 a/Frame{number}.PNG")
    Path("图片 a/notes.txt").write_text("not a picture")
    return "图片 a"


@pytest.fixture
def video():
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 25, (64, 48))
    for number in range(20):
        writer.write(np.full((48, 64, 3), (0, 10 * number, 250), np.uint8))
    writer.release()
    return "clip.avi"


def make_log_sensor(**settings):
    Path("log.csv").write_text("T;Force (N);fy\n" + "".join(f"{500 + 10 * i};{i},5;0\n" for i in range(20)))
    return {"use": "files.table", "file": "log.csv", "time": "t", "time_unit": "ms"} | settings


@pytest.mark.slow
@pytest.mark.parametrize("realtime", [False, True])
def test_slow_consumer_gets_every_row_and_then_the_run_completes(realtime):
    slow = {"use": fake_components.Slow, "seconds": 0.02, "rate": 30, "inputs": {"value": "log.force_n"}}
    after = {"use": fake_components.Slow, "seconds": 0.03, "inputs": {"value": "slow.double"}}
    summary, _ = run_scenario(
        {"components": {"log": make_log_sensor(), "slow": slow, "after": after}}, realtime=realtime
    )
    assert (summary.status, summary.reason) == ("completed", "log: played to the end")
    assert summary.metrics["slow.seen"] == [i + 0.5 for i in range(20)]
    assert summary.metrics["after.seen"] == [2 * i + 1 for i in range(20)]


def test_table_keeps_its_own_time_scales_and_repeats():
    outputs = {"pair": {"columns": ["force (n)", "fy"], "scale": [2, 1]}}
    run_scenario(
        {"rate": 1000, "duration": 0.5, "components": {"log": make_log_sensor(outputs=outputs, repeat=True)}}, out="run"
    )
    series = rigkit.Recording("run")["log.pair"]
    assert series.times == pytest.approx(np.arange(51) / 100)
    assert series.values[:, 0].tolist() == [2 * (i % 20) + 1 for i in range(51)]


def test_table_that_does_not_wait_gives_the_newest_row():
    run_scenario({"rate": 20, "components": {"log": make_log_sensor(wait=False)}}, out="run")
    assert rigkit.Recording("run")["log.force_n"].values.tolist() == [0.5, 5.5, 10.5, 15.5, 19.5]


def test_images_play_in_natural_order_and_a_broken_one_is_named(image_directory):
    Path(image_directory, "frame5b.jpg").write_bytes(b"\xff\xd8 broken")
    statistics = {"use": "stats.picture", "inputs": {"image": "photos.image"}}
    summary, _ = run_scenario(
        {"components": {"photos": {"use": "files.pictures", "folder": image_directory}, "statistics": statistics}},
        out="run",
    )
    assert rigkit.Recording("run")["statistics.brightness"].values.tolist() == list(range(10, 130, 10))
    assert len(summary.warnings) == 1
    assert "frame5b.jpg" in summary.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("realtime", [False, True])
def test_video_gives_every_frame_in_rgb_with_its_time(video, realtime):
    statistics = {"use": "stats.picture", "inputs": {"image": "video.image"}}
    run_scenario(
        {"components": {"video": {"use": "files.video", "file": video}, "statistics": statistics}},
        out="run",
        realtime=realtime,
    )
    frames = rigkit.Recording("run")["video.image"]
    assert frames.stamps == pytest.approx(np.arange(20) / 25)
    assert np.array(frames.values)[:, 9, 9] == pytest.approx(np.array([(250, 10 * i, 0) for i in range(20)]), abs=5)


@pytest.mark.parametrize(
    ("sensor", "cause"),
    [
        ({"use": "files.video", "file": "junk.bin"}, "not a video"),
        ({"use": "files.video", "file": "none.mp4"}, "no such file"),
        ({"use": "files.pictures", "folder": "."}, "contains no file that ends in .png"),
        ({"use": "files.table", "file": "."}, "Is a directory"),
        (
            {"use": "files.table", "file": "x", "outputs": {"w": {"type": "wrench", "columns": ["a"]}}},
            "takes 6 columns",
        ),
    ],
)
def test_file_that_cannot_be_played_does_not_compile(sensor, cause):
    Path("junk.bin").write_bytes(b"junk" * 100)
    assert cause in get_compile_errors({"components": {"s": sensor}})


def test_image_is_read_upright_on_white_in_eight_bits():
    pixels = np.arange(6, dtype=np.uint8).reshape(2, 3) * 40
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(pixels).save("rotated.png", exif=exif)
    PIL.Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save("transparent.png")
    PIL.Image.fromarray(pixels.astype(np.uint16) * 257).save("16-bit.png")
    assert (read_image(Path("rotated.png")) == np.rot90(pixels, -1)).all()
    assert (read_image(Path("transparent.png")) == 255).all()
    assert (read_image(Path("16-bit.png")) == pixels).all()


def test_oversized_image_is_refused():
    PIL.Image.new("1", (10_000, 9_000)).save("huge.png")
    with pytest.raises(rigkit.InputError, match="limit of 80 megapixels"):
        read_image(Path("huge.png"))


@pytest.mark.slow
def test_analyze_names_what_it_cannot_read_and_reads_the_rest(image_directory):
    process = run_cli(
        "analyze",
        "stats.picture",
        "missing.png",
        image_directory,
        f"{image_directory}/notes.txt",
        "--json",
        "--out",
        "o",
        code=2,
    )
    results = [json.loads(line) for line in process.stdout.splitlines()]
    assert [result.get("brightness") for result in results] == [None, *range(10, 130, 10), None]
    assert results[2]["input"].endswith("Frame2.PNG")
    assert "missing.png" in process.stderr
    assert "notes.txt: not a picture" in process.stderr
    assert Path("o/findings.jsonl").read_text() == process.stdout


def test_analyze_saves_images_of_inputs_with_the_same_stem_separately(image_directory):
    class Invert(rigkit.Analyzer):
        inputs = {"image": rigkit.Input(rigkit.Image)}

        def analyze(self, image):
            return {"negative": 255 - image}

    PIL.Image.new("L", (4, 4), 77).save("frame1.bmp")
    results = list(rigkit.analyze(Invert, [f"{image_directory}/Frame1.PNG", "frame1.bmp"], out="o"))
    assert [read_image(Path(result["negative"]))[0, 0] for result in results] == [245, 178]


@pytest.mark.parametrize(
    ("analyzer", "settings", "cause"),
    [
        ("admittance", {}, "not an analyzer"),
        ("payload", {}, "which no reader gets from a file"),
        ("stats.table", {"colums": ["a"]}, 'Did you mean "columns"'),
    ],
)
def test_analyze_rejects_an_invalid_analyzer_or_setting(analyzer, settings, cause):
    with pytest.raises(rigkit.InputError, match=cause):
        list(rigkit.analyze(analyzer, ["."], settings=settings))
