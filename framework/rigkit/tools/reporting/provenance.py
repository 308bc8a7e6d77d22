"""Signs a report with its run, so that it is replaced only by a report of the same run."""

import hashlib
import json
from pathlib import Path

from rigkit import Recording

FILE_NAME = "report.html"
_SIGNATURE_PREFIX = b"\n<!-- rigkit report "


def sign_page(page: bytes, recording: Recording) -> bytes:
    """Return `page` followed by an HTML comment with the SHA-256 of the run's manifest and of `page`."""
    manifest = json.dumps(recording.manifest, sort_keys=True).encode()
    checksum = hashlib.sha256(manifest + page).hexdigest()
    return page + _SIGNATURE_PREFIX + checksum.encode() + b" -->\n"


def is_report_of(recording: Recording, path: Path) -> bool:
    """Return whether the file `path` is a report that rigkit wrote for `recording`."""
    content = path.read_bytes()
    page, separator, _ = content.rpartition(_SIGNATURE_PREFIX)
    if separator:
        return sign_page(page, recording) == content
    # Version 0.1.0 wrote no signature. Its heading alone is not proof: a sweep starts several runs in one second.
    is_default_path = path.resolve() == recording.path.with_name(FILE_NAME).resolve()
    return is_default_path and _format_unsigned_heading(recording) in content and content.endswith(b"</html>")


def _format_unsigned_heading(recording: Recording) -> bytes:
    manifest = recording.manifest
    start_time = manifest["started"].replace("T", " ").replace("+00:00", " UTC")
    seed = manifest["scenario"]["seed"]
    return f'</h1>\n<p class="quiet">\n  {start_time} &middot; seed {seed} &middot;'.encode()
