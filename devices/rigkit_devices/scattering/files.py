"""Reads scattered fields: tables, NumPy and MATLAB files, and the Institut Fresnel's measurements of 2001."""

import io
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from numpy.typing import ArrayLike

from rigkit import InputError, Output, Text
from rigkit.kit.reader import Reader
from rigkit.kit.table import Table
from rigkit_devices.files.playback import FilePlayback
from rigkit_devices.scattering.waves import Waves

MAX_BYTES = 32 * 2**20
MAX_VALUES = 200_000
_SPEED_OF_LIGHT = 299.792458
"""In mm GHz."""
_COLUMN_ALIASES = {"theta": "angle", "angles": "angle", "real": "re", "imag": "im", "u_inf": "field", "u": "field"}
_COLUMN_ALIASES |= {"angle_rad": "angle", "theta_deg": "angle_deg", "incidence_rad": "incidence"}


def _map_column_names(names: Iterable[str]) -> dict[str, str]:
    """Map canonical column names to the file's `names`. For example, "Angle (deg)" is angle_deg."""
    name_by_canonical: dict[str, str] = {}
    for name in names:
        normalized = re.sub(r"_deg\w*", "_deg", "_".join(re.findall(r"\w+", name.casefold().replace("°", " deg"))))
        canonical = _COLUMN_ALIASES.get(normalized, normalized)
        if name_by_canonical.setdefault(canonical, name) is not name and canonical:
            raise ValueError(f'both "{name_by_canonical[canonical]}" and "{name}" give {canonical}')
    return name_by_canonical


def _read_columns(names: Iterable[str], get_column: Callable[[str], ArrayLike]) -> dict[str, Any]:
    name_by_canonical = _map_column_names(names)
    columns = {}
    for name in ("angle", "incidence", "k", "frequency", "view", "re", "im", "field"):
        if name in name_by_canonical:
            columns[name] = np.squeeze(get_column(name_by_canonical[name]))
        elif f"{name}_deg" in name_by_canonical:
            columns[name] = np.radians(np.squeeze(get_column(name_by_canonical[f"{name}_deg"])))
    if "field" in columns:
        field = columns.pop("field")
        columns |= {"re": field.real, "im": field.imag}
    if missing := [name for name in ("angle", "re", "im") if name not in columns]:
        raise ValueError(
            f"it has no {missing[0]}. It needs angle (or angle_deg), re and im, and has: {', '.join(names)}"
        )
    for name, values in columns.items():
        if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise ValueError(f"{name} holds something other than finite real numbers")
        if values.ndim > 1 or values.size != (columns["angle"].size if values.ndim or name in ("re", "im") else 1):
            raise ValueError(
                f"{name} is {values.shape}, and must be one number for each of {columns['angle'].size} angles"
            )
        if name in ("angle", "incidence") and (max_angle := np.abs(values).max(initial=0)) > 3 * np.pi:
            raise ValueError(
                f"{name} reaches {max_angle:g}, which is too large for radians. For degrees, call it {name}_deg"
            )
    return {name: np.broadcast_to(values, columns["angle"].size).astype(float) for name, values in columns.items()}


def _read_fresnel(table: Table) -> dict[str, Any]:
    """Lengths are in mm. The time factor is exp(+i w t), amplitudes are uncalibrated, and good fits leave about 20%."""
    view, receiver, frequency, re, im, incident_re, incident_im = map(table.read_column, table.names)
    if not (np.isin(view, np.arange(1, 37)).all() and np.isin(receiver, np.arange(1, 73)).all()):
        raise ValueError("it has no header, and is not in the Fresnel format, with views 1 to 36 and receivers 1 to 72")
    return {
        "angle": np.radians(5 * (receiver - 1)),
        "incidence": np.radians(10 * (view - 1) + 180),
        "view": view,
        "k": 2 * np.pi * frequency / _SPEED_OF_LIGHT,
        "frequency": frequency,
        "re": re - incident_re,
        "im": incident_im - im,
        "source_distance": 720.0,
        "receiver_distance": 760.0,
        "extent": 100.0,
        "gain": True,
        "noise": 0.25,
    }


def _load_arrays(path: Path) -> Mapping[str, ArrayLike]:
    data = io.BytesIO(path.read_bytes())
    try:
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(data) as archive:
                byte_count = sum(member.file_size for member in archive.infolist())
        else:
            byte_count = sum(16 * np.prod(shape, dtype=float) for _, shape, _ in scipy.io.whosmat(data))
        if byte_count > MAX_BYTES:
            raise InputError(f"{path}: its arrays are larger than the limit of {MAX_BYTES // 2**20} MB.")
        data.seek(0)
        return dict(np.load(data)) if path.suffix.lower() == ".npz" else scipy.io.loadmat(data)
    except NotImplementedError:
        raise ValueError("it is in MATLAB's HDF5 format. Save it with -v7") from None
    except InputError:
        raise
    except Exception as error:  # A damaged file fails in many ways.
        raise ValueError(f"it cannot be read as {path.suffix}: {error}") from error


class WaveReader(Reader):
    """Reads a file as a `Waves` sample. `load` raises InputError if the file is invalid or too large."""

    suffixes = (".csv", ".tsv", ".txt", ".exp", ".npz", ".mat")

    def load(self, path: Path) -> dict[str, Any]:
        try:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MB.")
            if path.suffix.lower() in (".npz", ".mat"):
                arrays = _load_arrays(path)
                waves = _read_columns([name for name in arrays if not name.startswith("__")], arrays.__getitem__)
            else:
                table = Table(path)
                is_fresnel = len(table.names) == 7 and not {"re", "im"} & _map_column_names(table.names).keys()
                waves = _read_fresnel(table) if is_fresnel else _read_columns(table.names, table.read_column)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}.") from error
        except ValueError as error:
            raise InputError(f"{path}: {error}.") from error
        if not 0 < len(waves["angle"]) <= MAX_VALUES:
            raise InputError(
                f"{path}: it holds {len(waves['angle']):,} values, and the limits are 1 to {MAX_VALUES:,}."
            )
        return waves


class WaveFiles(FilePlayback):
    """Plays the files in name order. An unreadable file is skipped with a warning."""

    class Settings(FilePlayback.Settings):
        path: Path
        """A file, or a directory of files."""

    settings: Settings
    outputs = {"waves": Output(Waves, "The measured field"), "name": Output(Text, "Its file")}

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, WaveReader(), settings.path)
