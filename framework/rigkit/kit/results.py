"""The output of an evaluation or a sweep: tables on the terminal, JSON, and a page with the tables and their plots."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import rigkit
from rigkit.kit.directories import create_dated_directory, open_atomic
from rigkit.kit.outputs import ProtectedFile
from rigkit.kit.text_columns import format_columns
from rigkit.lowlevel import convert_write_errors


class Section(NamedTuple):
    """One table of a report, with an optional plot."""

    title: str
    note: str
    rows: list[list[str]]
    """The first row is the header. Without rows, the terminal shows the note."""
    draw: Callable[..., None] | None = None
    """Receives the axes of each of its `panels`."""
    panels: int = 1


def format_cell(value: float | None, format_spec: str) -> str:
    """Format `value` for a table's cell with `format_spec`, such as ".1%". None gives "-"."""
    return "-" if value is None else format(value, format_spec)


def _render_page(title: str, sections: Sequence[Section]) -> bytes:
    import jinja2

    from rigkit.kit.charts import render_inline_chart

    template = Path(__file__).with_name("results.html.jinja").read_text(encoding="utf-8")
    plots = [section.draw and render_inline_chart(section.draw, panels=section.panels) for section in sections]
    page: str = jinja2.Template(template, autoescape=True).render(
        title=title, sections=zip(sections, plots, strict=True)
    )
    return page.encode(errors="replace")


def write_page(title: str, sections: Sequence[Section], path: Path) -> None:
    """Write `sections` as an HTML page, replacing `path`. Raises InputError if it cannot be written."""
    page = _render_page(title, sections)
    with convert_write_errors(path), open_atomic(path) as file:
        file.write(page)


def publish_results(
    name: str, out: Path | None, as_json: bool, evaluate: Callable[[], tuple[Mapping[str, object], Sequence[Section]]]
) -> None:
    """Call `evaluate`, print its tables or JSON, and write results.json and report.html for their owner only.

    `out` is a new or empty directory, by default under runs/. Raises InputError if it holds a file, also one that
    another command wrote while `evaluate` ran.
    """
    if out is not None:
        rigkit.lowlevel.create_private_directory(out)  # Fails before the evaluation, which can take hours.
    results, sections = evaluate()
    text = json.dumps(rigkit.lowlevel.to_json_value(results), indent=2)
    tables = (f"{section.title}\n{format_columns(section.rows, '  ') or section.note}" for section in sections)
    print(text if as_json else "\n\n".join(tables), flush=True)
    directory = out or rigkit.lowlevel.create_private_directory(create_dated_directory(f"evaluate {name}"))
    results_file, report_file = (
        ProtectedFile(directory / file_name, "from this evaluation", lambda path: False)
        for file_name in ("results.json", "report.html")
    )
    results_file.write(text.encode())
    report_file.write(_render_page(f"{name}: evaluation", sections))
    print(f"\nReport: {report_file.path}", file=sys.stderr if as_json else sys.stdout)
