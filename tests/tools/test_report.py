"""The report's content."""

import base64
import io
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageColor
import pytest

import fake_components
import rigkit
from motor_plugin import write_motor_scenario
from rigkit.kit.charts import draw_legend, render_chart
from rigkit.kit.plot_colors import CURVE_COLORS, LIMIT_COLOR
from rigkit.tools.reporting.digest import compute_digest
from runners import run_cli, run_scan_scenario

LEGEND_HEIGHT = 45
"""The rows of pixels above a plot's axes."""


class ReportParser(HTMLParser):
    def __init__(self, run_directory):
        super().__init__()
        self.tags = set()
        self.images = {}
        self.text = ""
        self.feed(Path(run_directory, "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        assert "href" not in attributes
        if "src" in attributes:
            assert attributes["src"].startswith("data:image/")
            image = PIL.Image.open(io.BytesIO(base64.b64decode(attributes["src"].partition(",")[2])))
            self.images[attributes["alt"]] = np.asarray(image)

    def handle_data(self, data):
        self.text += data


def count_colored_columns(plot, colors):
    """Return how many pixel columns of `plot` hold one of `colors` below the legend."""
    pixels = plot[LEGEND_HEIGHT:, :, np.newaxis, :3].astype(int)
    distances = np.abs(pixels - [PIL.ImageColor.getrgb(color) for color in colors]).max(axis=-1)
    return (distances < 30).any(axis=(0, 2)).sum()


def test_axes_without_data_have_no_curve_columns():
    def draw_empty_axes(axes):
        axes.plot([], [], label="force")
        axes.axhline(np.nan, color=LIMIT_COLOR, label="limit")
        draw_legend(axes)

    plot = np.asarray(PIL.Image.open(io.BytesIO(render_chart(draw_empty_axes))))
    assert count_colored_columns(plot, [*CURVE_COLORS[:2], LIMIT_COLOR]) == 0


@pytest.mark.slow
def test_moved_run_gives_a_self_contained_report_with_plots_and_images(scan_folder):
    Path("moved").mkdir()
    shutil.copy(scan_folder / "recording.mcap", "moved")
    rigkit.report("moved")
    page = ReportParser("moved")
    for title, min_column_count in {"Force": 900, "Tilt": 900, "Path": 300, "Loop timing": 10}.items():
        assert count_colored_columns(page.images[f"Plot: {title}"], CURVE_COLORS[:2]) > min_column_count, title
    assert count_colored_columns(page.images["Plot: Force"], [LIMIT_COLOR]) > 500
    for name in ("camera.image", "probe.image"):
        assert sum(alt.startswith(name) for alt in page.images) == 8
    assert "the duration of 10 s is over" in page.text
    assert "force_mean_n" in page.text


@pytest.mark.slow
def test_limit_on_a_custom_measure_is_plotted_where_its_type_is_loaded():
    write_motor_scenario()
    run_cli("run", "motors.yaml", "--plugin", "motors.py", "--duration", 2, "--out", "run")
    original_plot = ReportParser("run").images["Plot: Total"]
    assert count_colored_columns(original_plot, CURVE_COLORS[:1]) > 900
    assert count_colored_columns(original_plot, [LIMIT_COLOR]) > 500
    rigkit.report("run")
    assert "Plot: Total" not in ReportParser("run").images
    assert "The limit on motors.current total (12 A) has no plot" in ReportParser("run").text
    assert "Pass its file with --plugin" in ReportParser("run").text
    run_cli("report", "run", "--plugin", Path("motors.py").rename("moved.py"))
    assert np.array_equal(ReportParser("run").images["Plot: Total"], original_plot)


@pytest.mark.slow
def test_report_says_why_a_run_stopped_and_survives_nan():
    run_scan_scenario(faults=["wrist:nan@1"], out="run", report=True)
    assert "wrist.wrench is not finite" in ReportParser("run").text


def test_text_from_a_scenario_or_plugin_is_escaped():
    words = "<script>alert(1)</script> $\\frac{ {{ 7 * 7 }}"
    rigkit.run({"duration": 0.1, "components": {"说话": {"use": fake_components.Talker, "words": words}}}, out="run")
    page = ReportParser("run")
    assert words in page.text
    assert not page.tags & {"script", "i"}


def test_plot_of_a_long_run_keeps_a_peak_of_one_sample():
    sensor = {"use": fake_components.Script, "says": lambda now: 9.0 if now == 123.45 else 1.0}
    fake_components.run_scenario({"duration": 400, "components": {"s": sensor}}, out="run")
    times, values = compute_digest(rigkit.Recording("run")).envelopes["s.out"].compute_line("1")
    assert len(times) < 3000
    assert values.max() == 9
    assert abs(times[values.argmax()] - 123.45) < 0.4


def test_path_that_is_not_a_recording_exits_with_2():
    Path("other.mcap").write_bytes(b"not a recording")
    assert "no such recording" in run_cli("report", ".", code=2).stderr
    assert "not a rigkit recording" in run_cli("report", "other.mcap", code=2).stderr
