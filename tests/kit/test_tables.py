"""Tables in the dialects that spreadsheets and loggers write."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rigkit
from rigkit.kit.table import Table


def load_table(text, decimal=None, encoding="utf-8"):
    Path("t.csv").write_bytes(text.encode(encoding))
    return Table(Path("t.csv"), decimal)


@pytest.mark.parametrize(
    "text",
    [
        "time,z\n0,1.5\n1200,-2.25\n",
        '\ufeff"Time";"Z"\r\n0;1,5\r\n1200;-2,25\r\n',
        "time\tz\r0\t1,5\r1.200\t\u22122,25",
        "  time    z\n     0  1.5\n  1200 -2.25e0\n",
        "# time z\n0 1.5\n# a pause\n1200 -2.25\n",
        "Breathing, subject 7\nRate,10\n\nTIME, z\n\n0, 1.5\n,\n1200, -2.25\n\n",
        "Log;;\n;;\ntime;z;\n0;1,5;\n;;\n1 200;-2,25;\n",
        'time,z\n0,"1,5"\n1200,"-2,25"\n',
        'time,z\n0,1.5\n"1,200",-2.25\n',
        "sep=;\ntime;z\n0;1.5\n1200;-2.25\n",
        "time|z|note\n0|+1.5|ok, 1,2\n1200|-2.25|\n",
        "time,z\n[ms],[mm]\n0,1.5\n1200,-2.25\n",
        ",time,z\n0,0,1.5\n1,1200,-2.25\n",
        "note,time,z\n#1,0,1.5\n#2,1200,-2.25\n",
    ],
)
def test_every_dialect_gives_the_same_numbers(text):
    table = load_table(text)
    assert (table.read_column("time").tolist(), table.read_column("z").tolist()) == ([0, 1200], [1.5, -2.25])


@pytest.mark.parametrize(("text", "name"), [("z\n1,5\n-2,25\n", "z"), ("7;1,5\n8;-2,25\n", "2"), ("1.5\n-2.25", "1")])
def test_table_with_one_column_or_no_header_is_read(text, name):
    assert load_table(text).read_column(name).tolist() == [1.5, -2.25]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t;z\n0;1,234\n1;2,345\n", 't.csv:2: "1,234" in the column "z" could have decimals or thousands'),
        ("t;z\n0;1.234\n1;2.345\n", "could have decimals or thousands"),
        ("t;z\n0,5;900\n1;1,017\n", "could have decimals or thousands"),
        ("t;z\n0;1,5\n1;2.5\n", 't.csv:3: the column "z" has "2.5", which is not a finite number'),
        ("t,z\n0,1\n1,\n2,3\n", 't.csv:3: the column "z" has an empty cell'),
        ("t,z\n0,\n1,2\n2,3\n", 't.csv:2: the column "z" has an empty cell'),
        ("t,z\n0,1\n1,NaN\n2,3\n", "t.csv:3: "),
        ("t,z\n0,1\n1,2\nTotal,3\n", 't.csv:4: the column "t" has "Total"'),
        ("t,z\n0,1,5\n1,2,5\n", "decimal commas"),
        ('t,z,note\n0,1,a\n1,2,"open\n2,3,b\n3,4,c\n', "t.csv:3: a quote that is not closed"),
        ("t,z,z\n0,1,2\n", '2 columns called "z"'),
        ("t,y\n0,1\n", 'has no column "z"'),
        ("t,z\n", "no row of numbers"),
        ("1," * 100_000, "longer than the limit"),
        ("t,z\n" + "0,1\n" * 300 + "1," * 200_000, "longer than the limit"),
        ("t,z" + ",x" * 1998 + "\n" + "0,1\n" * 26_000, "limit of 50,000,000 cells"),
    ],
    ids=lambda value: value[:30],
)
def test_ambiguous_or_malformed_table_is_reported(text, cause):
    with pytest.raises(rigkit.InputError, match=cause):
        [load_table(text).read_column(name) for name in "zt"]


def test_rows_keep_their_lines_in_a_table_of_plain_numbers():
    assert load_table("Title\n\nt,z\n0,1e-3\n\n1,2\r\n").lines.tolist() == [4, 6]


def test_decimal_setting_resolves_an_ambiguous_number():
    assert load_table("t;z\n0;1,234\n", ",").read_column("z") == 1.234
    assert load_table("t;z\n0;1,234\n", ".").read_column("z") == 1234


def test_other_encodings_are_read_or_named():
    assert load_table("t;z;größe\n0;1,5;2\n", encoding="cp1252").read_column("z") == 1.5
    with pytest.raises(rigkit.InputError, match="not UTF-8"):
        load_table("t,z\n0,1\n", encoding="utf-16")


def test_rows_whose_time_does_not_advance_are_skipped_and_counted():
    warnings = []
    times, is_kept = load_table("t,z\n10,0\n11,1\n11,2\n3,3\n4,4\n12,5\n0,6\n").read_advancing_times(
        "t", warnings.append
    )
    assert (times.tolist(), np.flatnonzero(is_kept).tolist()) == ([0, 1, 2], [0, 1, 5])
    assert warnings == ["t.csv: skipped 4 rows whose time does not advance (first at line 4)"]


@given(
    st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 3), min_size=1, max_size=20),
    st.sampled_from([",", ";", "\t", "|", "  "]),
    st.sampled_from(".,"),
    st.sampled_from(["", "A title\n", "\n\nSaved 2 January\n\n"]),
)
def test_written_numbers_round_trip_exactly(rows, separator, mark, title):
    quote = '"' if separator == mark else ""
    lines = [
        separator.join(f"{quote}{value!r}{quote}".replace(".", mark) for value in row) for row in [(0.5,) * 3, *rows]
    ]
    table = load_table(title + "\n".join([separator.join("abc"), *lines]))
    assert list(zip(*(table.read_column(name)[1:] for name in "abc"), strict=True)) == rows


@given(st.text('01.,;\t \n\r"#-ea', max_size=60))
def test_any_text_is_read_or_refused_cleanly(text):
    with contextlib.suppress(rigkit.InputError):
        table = load_table(text)
        assert all(np.isfinite(table.read_column(name)).all() for name in table.list_numeric_columns())


def test_analyze_reads_real_logs_as_numpy_does(data):
    file = data / "ultrasound/ft/1-baseline_wrench.csv"
    (statistics,) = rigkit.analyze("stats.table", [file])
    expected = np.loadtxt(file, delimiter=",", skiprows=1)
    assert statistics["rows"] == len(expected)
    assert [column["mean"] for column in statistics["columns"].values()] == pytest.approx(expected.mean(axis=0))
