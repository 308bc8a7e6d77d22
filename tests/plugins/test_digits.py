"""The `digits` analyzer: on real photographs, and on images in a typeface on which no network was trained."""

import json
from pathlib import Path

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rigkit
from handwriting import render_sheet
from rigkit_plugins.digits import layout
from rigkit_plugins.digits.evaluation import evaluate
from rigkit_plugins.digits.labels import read_labels
from runners import run_cli


@pytest.fixture(scope="module")
def read_text():
    analyzer = rigkit.lowlevel.create_component("digits")
    return lambda image: analyzer.analyze(np.ascontiguousarray(image))["text"]


def rotate_image(image, degrees):
    return cv2.warpAffine(
        image, cv2.getRotationMatrix2D((320, 240), degrees, 1), (640, 480), borderMode=cv2.BORDER_REPLICATE
    )


def add_ruled_lines(image, colour, squared=False):
    lines = np.full_like(image, 255)
    for offset in range(15, 640, 45):
        cv2.line(lines, (0, offset), (640, offset + 12), colour, 2, cv2.LINE_AA)
        if squared:
            cv2.line(lines, (offset, 0), (offset - 9, 480), colour, 2, cv2.LINE_AA)
    return cv2.multiply(image, lines, scale=1 / 255)


def warp_perspective(image):
    corners = np.float32([[0, 0], [640, 0], [640, 480], [0, 480]])
    matrix = cv2.getPerspectiveTransform(corners, np.float32([[0, 0], [640, -40], [700, 530], [-30, 480]]))
    return cv2.warpPerspective(image, matrix, (640, 480))


def add_shadow(image):
    rows, columns = np.indices(image.shape[:2])
    return (image * (0.55 + 0.45 * np.clip((columns + rows - 530) / 12, 0, 1))[..., None]).astype(np.uint8)


def erase_centre_rows(image):
    image[238:242] = render_sheet("")[238:242]
    return image


DIFFICULT_CASES = {
    "rows": ("0123/456/789", lambda text: render_sheet(text)),
    "touching": ("2835", lambda text: render_sheet(text, spacing=0.7)),
    "broken": ("2379", lambda text: erase_centre_rows(render_sheet(text))),
    "tilted up": ("23750", lambda text: rotate_image(render_sheet(text), 30)),
    "tilted down": ("482/365", lambda text: rotate_image(render_sheet(text), -25)),
    "ruled": ("24/753", lambda text: add_ruled_lines(render_sheet(text), (120, 140, 200))),
    "ruled in black": ("8246", lambda text: add_ruled_lines(render_sheet(text), (60, 60, 60))),
    "squared": ("507", lambda text: add_ruled_lines(render_sheet(text), (150, 150, 170), squared=True)),
    "squared, at a slant": (
        "36/52",
        lambda text: warp_perspective(add_ruled_lines(render_sheet(text), (110, 110, 130), squared=True)),
    ),
    "under a shadow's edge": ("2853", lambda text: add_shadow(render_sheet(text))),
    "red on yellow": ("360", lambda text: render_sheet(text, pen=(200, 40, 40), paper=(240, 225, 120))),
    "yellow on white": ("72", lambda text: render_sheet(text, pen=(235, 200, 40))),
    "chalk": ("9048", lambda text: render_sheet(text, pen=(235, 235, 230), paper=(35, 70, 50))),
    "ones": ("111", lambda text: render_sheet(text, height=240, spacing=0.8)),
    "small": ("4629", lambda text: render_sheet(text, height=16)),
    "grey": ("53", lambda text: render_sheet(text)[..., 1]),
    "blank": ("", lambda text: render_sheet(text)),
    "blank and squared": ("", lambda text: add_ruled_lines(render_sheet(text), (150, 150, 170), squared=True)),
}


@pytest.mark.slow
@pytest.mark.parametrize(("text", "render_image"), DIFFICULT_CASES.values(), ids=DIFFICULT_CASES)
def test_text_is_read_under_difficult_conditions(read_text, text, render_image):
    assert read_text(render_image(text)) == text


@settings(max_examples=25)
@given(st.integers(1, 700), st.integers(1, 700), st.integers(0, 255), st.integers(0, 255))
def test_noise_of_any_shape_gives_no_text(read_text, height, width, low, span):
    noise = np.random.default_rng(0).integers(low, min(low + span, 255), (height, width, 3), np.uint8, endpoint=True)
    assert read_text(noise) == ""


@given(st.lists(st.integers(3, 9), min_size=1, max_size=5), st.floats(-0.6, 0.6), st.randoms())
def test_rows_at_any_slope_are_sorted_into_reading_order(lengths, angle, random):
    positions = [(25 * column, 45 * row) for row, length in enumerate(lengths) for column in range(length)]
    centres = np.array(positions) @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    order = random.sample(range(len(positions)), len(positions))
    boxes = np.hstack([centres - 10, centres + 10])[order]
    rows = layout.group_rows(boxes, layout.estimate_row_angle(boxes))
    assert ([len(row) for row in rows], [order[index] for row in rows for index in row]) == (lengths, sorted(order))


@pytest.mark.slow
def test_phone_image_formats_are_read_and_an_unreadable_file_is_reported():
    import pillow_heif

    image = PIL.Image.fromarray(render_sheet("2753"))
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = 6
    Path("in").mkdir()
    image.resize((4000, 3000)).rotate(90, expand=True).save("in/a.JPG", exif=exif)
    pillow_heif.from_pillow(image).save("in/b.heic")
    Path("in/c.png").write_text("not a picture")
    ink = np.uint8(255) * (render_sheet("2753")[..., 0] < 90)
    PIL.Image.fromarray(np.dstack([0 * ink, ink])).save("in/d.png")
    process = run_cli("analyze", "digits", "in", "--json", "--out", "out", code=2)
    results = [json.loads(line) for line in process.stdout.splitlines()]
    assert [result.get("text") for result in results] == ["2753", "2753", None, "2753"]
    assert "c.png: not a picture" in process.stderr
    large, small = (np.array([digit["box"] for digit in result["digits"]]) for result in results[:2])
    assert small[:, [1, 3]] == pytest.approx(np.tile([210, 270], (4, 1)), abs=3)
    assert large == pytest.approx(small * 6.25, abs=15)
    assert min(digit["confidence"] for digit in results[0]["digits"]) > 0.8
    assert PIL.Image.open("out/a_annotated.png").size == (1280, 960)


@pytest.mark.slow
@pytest.mark.extended
def test_shipped_models_reach_their_accuracy_on_photographs_mnist_and_camera_trials(data):
    options = ("--mnist", data / "mnist", "--model", "cnn", "--workers", 1, "--json")
    results = json.loads(run_cli("evaluate", "digits", data / "digits", *options).stdout)
    assert results["mnist"]["cnn"] >= 0.994
    assert evaluate(mnist_folder=data / "mnist", trials=0, models={"bp": "bp"})["mnist"]["bp"] >= 0.984
    assert results["camera"]["cnn"]["accuracy"] >= 0.98
    scores = results["folders"][str(data / "digits")]["cnn"]
    assert (scores["pictures"], scores["empty_pictures"], scores["empty_right"]) == (47, 8, 8)
    assert scores["exact"] >= 45


def test_evaluation_counts_wrong_labels_and_names_unreadable_files():
    Path("set").mkdir()
    for name, text in (("a", "042"), ("b", "17"), ("c", ""), ("d", "53")):
        PIL.Image.fromarray(render_sheet(text)).save(f"set/{name}.png")
    rows = [
        "My pictures",
        "",
        "File;Digits;Layout",
        "a.png;042",
        "b.png;18",
        "c.png;",
        "d.png;3/5;Scattered",
        "e.png;1",
    ]
    Path("set/Labels.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    scores = evaluate(["set"], trials=0, workers=1)["folders"]["set"]
    expected = {"pictures": 3, "exact": 2, "empty_right": 1, "digits": 7, "digits_found": 6}
    assert {key: scores["cnn"][key] for key in expected} == expected
    assert (list(scores["cnn"]["wrong"]), scores["unreadable"]) == (["set/b.png"], ["set/e.png"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,digits\na.png,1.2E+11", "is not digits"),
        ("file,digits\na.png,1\na.png,2", "an earlier row"),
        ("name,label\na.png,1", "columns file and digits"),
        ('file,digits\n"a.png,1\nb.png,2', "quote"),
    ],
)
def test_malformed_label_table_is_reported(text, message):
    Path("labels.csv").write_text(text)
    with pytest.raises(rigkit.InputError, match=message):
        read_labels(Path())
