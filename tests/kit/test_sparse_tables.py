"""LabVIEW files, rows that begin with an empty cell, and exports of several topics at different rates."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rigkit
from paths import FIXTURE_ROOT
from rigkit.kit.table import Table
from rigkit_devices.sim.breathing import Breathing, compute_knots
from runners import get_compile_errors

FIXTURES = FIXTURE_ROOT / "tables"


def write_table(text):
    Path("log.txt").write_text(text, newline="")
    return Path("log.txt")


def make_scenario(file, **settings):
    return {"rate": 1000, "components": {"log": {"use": "files.table", "file": str(file), **settings}}}


def play_table(file, loop_rate=1000, **settings):
    summary = rigkit.run(make_scenario(file, **settings) | {"rate": loop_rate}, out="run", report=False)
    assert (summary.status, summary.warnings) == ("completed", [])
    return rigkit.Recording("run")


def format_labview(segments, x_columns, separator="\t", mark=".", has_headers=True, clock_times=None):
    """Each segment is {channel: (X0, Delta_X, values)}."""

    def format_number(value):
        return f"{value:.6f}".replace(".", mark)

    rows = [["LabVIEW Measurement", ""], ["Writer_Version", "2"], ["Decimal_Separator", mark], ["X_Columns", x_columns]]
    rows.append(["***End_of_Header***", ""])
    for index, channels in enumerate(segments):
        headings = []
        tags = {"Samples": [], "Date": [], "Time": [], "X0": [], "Delta_X": []}
        columns = []
        for name, (start, step, values) in channels.items():
            clock_time = clock_times[index] if clock_times else "10:00:00"
            cells = [str(len(values)), "2020/01/31", clock_time, format_number(start), format_number(step)]
            if not headings or x_columns == "Multi":
                headings.append("X_Value")
                columns.append([format_number(start + step * row) for row in range(len(values)) if x_columns != "No"])
            headings.append(name)
            columns.append(list(map(format_number, values)))
            for tag_cells, cell in zip(tags.values(), cells, strict=True):
                tag_cells += [cell, ""] if x_columns == "Multi" else [cell]
        rows.append(["", ""])
        if has_headers or not index:
            rows += [["Channels", str(len(channels))], *([tag, *cells] for tag, cells in tags.items())]
            rows += [["***Start_Special***"], ["1", "2"], ["***End_Special***"], ["***End_of_Header***", ""]]
            rows.append([*headings, "Comment"])
        for row in range(max(map(len, columns))):
            comment = ['"7 mm' if index else "12"] if not row else []
            rows.append([column[row] if row < len(column) else "" for column in columns] + comment)
    return "".join(separator.join(row) + "\r\n" for row in rows)


@pytest.mark.slow
def test_labview_log_without_x_values_keeps_its_columns():
    (result,) = rigkit.analyze("stats.table", [FIXTURES / "log.lvm"])
    means = {name: column["mean"] for name, column in result["columns"].items()}
    assert means == pytest.approx({"Fx": 1, "Fy": 2, "Fz": -10, "Tz": 0.2})
    series = play_table(FIXTURES / "log.lvm", time="X_Value")["log.fz"]
    assert series.values.mean() == pytest.approx(-10)
    assert series.stamps == pytest.approx(np.arange(40) * 0.01)


@given(
    st.lists(st.lists(st.integers(-9999, 9999), min_size=1, max_size=4), min_size=1, max_size=3),
    st.sampled_from(["No", "One", "Multi"]),
    st.sampled_from([("\t", "."), ("\t", ","), (",", ".")]),
    st.booleans(),
)
def test_every_labview_layout_gives_the_written_values_and_times(blocks, x_columns, marks, has_headers):
    starts = 0.25 * np.cumsum([0, *map(len, blocks)])
    segments = [
        {"Force z": (start, 0.25, np.divide(block, 8)), "Tz": (start, 0.25, np.negative(block))}
        for start, block in zip(starts, blocks, strict=False)
    ]
    table = Table(write_table(format_labview(segments, x_columns, *marks, has_headers)))
    expected = np.concatenate(blocks)
    samples = table.read_samples(["force z", "tz"], "x_value")
    assert samples.values.T.tolist() == [(expected / 8).tolist(), (-expected).tolist()]
    assert samples.times.tolist() == (0.25 * np.arange(len(expected))).tolist()
    assert [name for name in table.list_numeric_columns() if name != "X_Value"] == ["Force z", "Tz"]


@pytest.mark.slow
@pytest.mark.parametrize("x_columns", ["No", "Multi"])
def test_labview_channels_keep_their_own_rates(x_columns):
    text = format_labview([{"slow": (0, 0.04, [1, 2, 3]), "fast": (0, 0.01, [4, 5, 6, 7, 8])}], x_columns)
    recording = play_table(write_table(text), time="X_Value")
    assert recording["log.slow"].stamps == pytest.approx([0, 0.04, 0.08])
    assert recording["log.fast"].stamps == pytest.approx([0, 0.01, 0.02, 0.03, 0.04])
    assert recording["log.fast"].values.tolist() == [4, 5, 6, 7, 8]


@pytest.mark.parametrize("x_columns", ["No", "One"])
@pytest.mark.parametrize(("second_start", "expected"), [("10:00:05,2500000000000000000", 5.25), ("10:00:00", 2)])
def test_labview_segment_whose_x_values_restart_follows_the_previous_one(x_columns, second_start, expected):
    segments = [{"a": (0, 1, [1, 2]), "b": (0, 1, [5, 6])}, {"b": (0, 1, [7, 8]), "a": (0, 1, [3, 4])}]
    text = format_labview(segments, x_columns, mark=",", clock_times=["10:00:00", second_start])
    samples = Table(write_table(text)).read_samples(["a", "b"], "X_Value")
    assert samples.values.T.tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert samples.times.tolist() == [0, 1, expected, expected + 1]


def test_corrupt_labview_row_does_not_hide_the_rows_after_it():
    text = format_labview([{"a": (0, 1, [5, 6, 7])}], "One").replace("1.000000\t6", "1.0?0000\t6")
    with pytest.raises(rigkit.InputError, match=r"log\.txt:19: expected data"):
        Table(write_table(text))


@given(st.lists(st.tuples(st.integers(0, 600), st.integers(0, 20), st.text("\t\n,.1X", max_size=3)), max_size=4))
def test_edited_labview_file_is_read_or_refused_cleanly(edits):
    text = format_labview([{"a": (0, 1, [5, 6]), "b": (0, 1, [7])}] * 2, "Multi")
    for offset, length, replacement in edits:
        text = text[:offset] + replacement + text[offset + length :]
    with contextlib.suppress(rigkit.InputError):
        table = Table(write_table(text))
        for name in table.list_numeric_columns():
            assert (np.diff(table.read_samples([name], "X_Value").times) > 0).all()


@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize("preamble", ["", "Samples,2,2\nUnit,N,N\n"])
def test_rows_that_begin_with_an_empty_cell_keep_their_columns(preamble, separator):
    table = Table(write_table(f"{preamble}x,a,b,note\n,1.5,2\n,3.5,4\n".replace(",", separator)))
    assert {name: table.read_column(name).tolist() for name in table.list_numeric_columns()} == {
        "a": [1.5, 3.5],
        "b": [2, 4],
    }


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("x   a   b\n    1   2\n    3   4\n", {}, "log.txt:2: the row has an empty cell, and spaces"),
        ("x   a   b\n0   1   2\n    3   4\n5   6   7\n", {}, "log.txt:3: the row has an empty cell, and spaces"),
        ("t,a,b\n0,1,2\n1,,4\n", {"outputs": {"v": {"columns": ["a", "b"]}}}, ':3: the column "a" has an empty cell'),
        ("t,a,b\n0,,2\n1,,4\n", {"outputs": {"v": {"columns": ["a"]}}}, "an empty cell in every row"),
        ("t,a\n0,1\n,2\n2,3\n", {"time": "t"}, 'log.txt:3: the column "t" has an empty cell'),
        ("t,a,b\n0,10.5,2\n1,10.5,2\n2,1", {}, 'log.txt:4: the file ends before the column "b"'),
    ],
)
def test_empty_cell_that_is_not_a_missing_sample_is_an_error(text, settings, cause):
    assert cause in get_compile_errors(make_scenario(write_table(text), **settings))


def test_sparse_export_skips_the_rows_of_other_topics():
    outputs = {"force": {"columns": ["/wrench/fx", "/wrench/fy", "/wrench/fz"]}}
    series = play_table(FIXTURES / "export.csv", time="__time", outputs=outputs)["log.force"]
    assert series.stamps == pytest.approx(np.arange(6) * 0.02)
    assert series.values.tolist() == [[0.1, -0.2, -5 - index] for index in range(6)]


def test_sparse_export_needs_no_settings():
    rows = [f"{1700000000 + index / 1024},{index},," for index in range(260)]
    rows.insert(251, f"{1700000000 + 250 / 1024},,0.5,ready")
    file = write_table("\n".join(["__time,/fast,/late,/status", *rows, ""]))
    recording = play_table(file)
    assert sorted(name for name in recording.signals if name.startswith("log.")) == ["log.fast", "log.late"]
    assert recording["log.fast"].values.tolist() == list(range(260))
    assert recording["log.late"].stamps.tolist() == [250 / 1024]
    (result,) = rigkit.analyze("stats.table", [file])
    assert result["columns"]["/late"] == {"mean": 0.5, "sd": 0, "min": 0.5, "max": 0.5, "empty_cells": 260}


@pytest.mark.slow
def test_sensor_that_does_not_wait_keeps_the_newest_sample_of_each_topic():
    recording = play_table(FIXTURES / "export.csv", loop_rate=25, wait=False)
    assert recording["log.joint_position"].values.tolist() == [0.3, 0.7, 1.1]
    assert recording["log.wrench_fz"].values.tolist() == [-5, -7, -9, -10]


def test_breathing_trace_may_be_one_topic_of_an_export():
    breathing = Breathing(file=FIXTURES / "export.csv", time="__time", column="/wrench/fz", unit="mm")
    times, lifts, _ = compute_knots(breathing, pytest.fail)
    assert times == pytest.approx(np.arange(6) * 0.02)
    assert lifts == pytest.approx(np.arange(2.5, -3, -1) / 1000)


@pytest.mark.parametrize("cell", ["(2.5)", "2.5-", "2.5 N"])
def test_column_of_unparsable_numbers_is_not_dropped_silently(cell):
    warnings = []
    assert Table(write_table(f"t,z,note\n0,{cell},a\n1,{cell},b\n")).list_numeric_columns(warnings.append) == ["t"]
    assert warnings == [f'log.txt: ignored the column "z", since "{cell}" is not a finite number']
