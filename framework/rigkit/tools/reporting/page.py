"""Renders the report's template and writes the page."""

import base64
import functools
import io
import json
import os
from dataclasses import asdict
from pathlib import Path

import rigkit
from rigkit.kit.outputs import ProtectedFile
from rigkit.tools.reporting import provenance
from rigkit.tools.reporting.digest import Digest, compute_digest

_MAX_IMAGE_SIDE = 640


def _encode_image(pixels: rigkit.Pixels) -> str:
    """Return a JPEG thumbnail of `pixels` as a data URI."""
    import PIL.Image

    from rigkit.kit.picture import convert_for_display

    image = PIL.Image.fromarray(convert_for_display(pixels))
    image.thumbnail((_MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _format_value(value: object) -> str:
    if value is None:
        return "none"
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value)


def _get_summary(recording: rigkit.Recording, run_digest: Digest) -> dict[str, object]:
    """Return the run's summary. If it has none, derive one from the recording."""
    summary = recording.summary
    if not summary or not (recording.figures or summary["ticks"]):
        summary = {"time_s": recording.end_time, "ticks": run_digest.last_tick + 1, "wall_s": None}
        if recording.is_damaged:
            summary["reason"] = "how the run ended is not in what remains of its recording"
        ending = "the recording ends" if recording.is_damaged else "its process was killed"
        for reason in (event["reason"] for _, event in run_digest.events if event.get("phase") == "stop"):
            summary["reason"] = f"{reason}; then {ending}"
    return asdict(rigkit.Summary()) | summary


def _render_plugin_sections(recording: rigkit.Recording) -> dict[str, tuple[str, dict[str, str]]]:
    """Return each plugin section's note and images by name. A section that raises shows its error as the note."""
    section_index = rigkit.installed().sections
    sections = {}
    for name in section_index.claims:
        try:
            if section := section_index.load(name)(recording):
                note, images = section
                sections[name] = note, {caption: _encode_image(pixels) for caption, pixels in images.items()}
        except Exception as error:
            sections[name] = f"It cannot be shown: {rigkit.lowlevel.format_error(error)}", {}
    return sections


def _render_page(recording: rigkit.Recording) -> str:
    import jinja2

    from rigkit.tools.reporting.plots import PlotRenderer

    run_digest = compute_digest(recording)
    renderer = PlotRenderer(recording, run_digest)
    leading_plots = renderer.render_leading_plots()
    other_plots, omitted_count = renderer.render_other_plots()
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"encode_image": _encode_image, "format_value": _format_value}
    return environment.get_template("report.html.jinja").render(
        manifest=recording.manifest,
        problems=recording.problems,
        summary=_get_summary(recording, run_digest),
        digest=run_digest,
        sections=_render_plugin_sections(recording),
        leading_plots=leading_plots,
        other_plots=other_plots,
        omitted_count=omitted_count,
        timing=renderer.render_timing_plot(),
    )


def report(run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Write the report of `run`, a run's directory or its recording, and return its path. A killed run opens too.

    `out` is the HTML file, by default `report.html` beside the recording. Only its owner can read it.
    Raises InputError if `run` cannot be read, or if `out` exists and is not an unedited report of the same run.
    """
    recording = rigkit.Recording(run)
    path = recording.path.with_name(provenance.FILE_NAME) if out is None else Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise rigkit.InputError(f"{path}: a report's name ends in .html.")
    is_same_report = functools.partial(provenance.is_report_of, recording)
    output_file = ProtectedFile(path, "an unedited report of this run", is_same_report)
    page = _render_page(recording).encode(errors="replace")
    output_file.write(provenance.sign_page(page, recording))
    return path
