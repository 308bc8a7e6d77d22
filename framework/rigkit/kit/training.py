"""A training's files: checkpoints, learning curves, and models that load without a pickle.

It imports torch, so call `require_extra("train", ...)` first.
"""

import contextlib
import csv
import hashlib
import io
import json
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from rigkit import InputError
from rigkit.kit.outputs import ProtectedFile, ensure_output_directory, open_private
from rigkit.lowlevel import compute_file_digest, convert_write_errors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMAT = 1
CHECKPOINT = "checkpoint.safetensors"
WEIGHTS = "model.safetensors"
MODEL = "model.onnx"
_OPTIMIZER_PREFIX = "optimizer/"
_CURVES_TABLE = "curves.csv"
_CURVES_PLOT = "curves.png"
_CHECKSUMS = ".checksums"
"""The SHA-256 of each model and curves file that the training has written, one a line."""


def get_device() -> torch.device:
    """Return the GPU if there is one, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextlib.contextmanager
def _open_tensors(path: Path) -> Iterator[Any]:  # The methods of safe_open have no annotations.
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file of weights.") from None
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: not a safetensors file that can be read: {error}") from error


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and metadata of the safetensors file `path`. Raises InputError if it cannot be read."""
    with _open_tensors(path) as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118


def load_tensors(module: nn.Module, tensors: dict[str, Tensor], path: Path) -> None:
    """Load `tensors`, read from `path`, into `module`. Raises InputError if their names or shapes differ from its."""
    tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(_OPTIMIZER_PREFIX)}
    actual = {name: tensor.shape for name, tensor in tensors.items()}
    expected = {name: tensor.shape for name, tensor in module.state_dict().items()}
    if actual != expected:
        name = min(name for name in actual | expected if actual.get(name) != expected.get(name))
        shapes = (list(group[name]) if name in group else "missing" for group in (actual, expected))
        raise InputError("{}: it holds another network: {} is {} there and {} here.".format(path, name, *shapes))
    module.load_state_dict(tensors)


def load_weights(module: nn.Module, source: Path) -> None:
    """Load `source` into `module`: a safetensors file, an ONNX file with one beside it, or a training's directory."""
    if source.is_dir():
        source = source / (WEIGHTS if (source / WEIGHTS).exists() else CHECKPOINT)
    elif source.suffix.lower() == ".onnx":
        source = source.with_suffix(".safetensors")
    load_tensors(module, read_tensors(source)[0], source)


def _format_difference(old: object, new: object, name: str = "") -> str:
    if isinstance(old, dict) and isinstance(new, dict):
        key = next(key for key in old | new if old.get(key) != new.get(key))
        return _format_difference(old.get(key), new.get(key), f"{name}.{key}".lstrip("."))
    return f"its {name} is {json.dumps(old)}, not {json.dumps(new)}"


def _fill_variables(stored: object, current: object) -> object:
    """Return the config `stored` by 0.1.0, which lacks the values of variables, with those of `current`."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return {key: _fill_variables(value, current.get(key)) for key, value in stored.items()}
    if isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current):
        return list(map(_fill_variables, stored, current, strict=True))
    return current if isinstance(stored, str) and "${" in stored else stored


class TrainingDirectory:
    """The directory `path` of one training. Only its owner can read the files in it.

    `config` holds whatever must be equal to resume from a checkpoint, and `file_hashes` the checksums of the input
    files by setting. The first column of `curves` is their x axis. The constructor and each method that writes raise
    InputError if the directory holds another training, as it may once a concurrent command has saved there, or a
    model or curves file that was edited.
    """

    def __init__(self, path: Path, config: Mapping[str, object], file_hashes: Mapping[str, str] | None = None) -> None:
        self.path = path
        self.curves: list[dict[str, Any]] = []
        self._config = json.loads(json.dumps(config))
        self._file_hashes = dict(file_hashes or {})
        ensure_output_directory(path)
        with convert_write_errors(path):
            has_files = any(file.suffix != ".partial" for file in path.iterdir())
        if self._read_checkpoint_header() is None and has_files:
            raise InputError(f"{path} is not empty, and holds no checkpoint to resume from. Use another --out.")
        result_paths = [path / name for name in (WEIGHTS, MODEL, _CURVES_TABLE, _CURVES_PLOT)]
        if not (path / _CHECKSUMS).exists():  # Version 0.1.0 kept no checksums.
            with convert_write_errors(path):
                self._add_checksums([file.read_bytes() for file in result_paths if file.is_file()])
        for result_path in result_paths:
            self._protect_file(result_path)  # Fails now rather than when the training ends.

    def _read_checkpoint_header(self) -> dict[str, Any] | None:
        """Return what `save` stored beside the tensors, or None. Raises InputError for another training's."""
        path = self.path / CHECKPOINT
        if not path.exists():
            return None
        with _open_tensors(path) as file:
            header: dict[str, Any] = json.loads((file.metadata() or {}).get("rigkit", "{}"))
        if header.get("format") != FORMAT:
            raise InputError(f"{path}: not a checkpoint in the format of this rigkit, {FORMAT}.")
        differences = [
            f"the file that {setting} names has changed"
            for setting, checksum in header.get("file_hashes", {}).items()
            if self._file_hashes.get(setting, checksum) != checksum
        ]
        stored_config = (
            _fill_variables(header["recipe"], self._config) if "file_hashes" not in header else header["recipe"]
        )
        if stored_config != self._config:
            differences.insert(0, _format_difference(stored_config, self._config))
        if differences:
            raise InputError(
                f"{self.path} holds another training: {differences[0]}.\n"
                f"  Use another --out. To start from its weights, add --from {self.path}."
            )
        return header

    def _add_checksums(self, contents: Sequence[bytes]) -> None:
        if contents:
            with open_private(self.path / _CHECKSUMS, "a+b") as file:
                file.writelines(f"{hashlib.sha256(content).hexdigest()}\n".encode() for content in contents)

    def _is_own_file(self, path: Path) -> bool:
        if path.name == CHECKPOINT:
            return self._read_checkpoint_header() is not None
        checksums_path = self.path / _CHECKSUMS
        checksum = compute_file_digest(path).encode()
        return checksums_path.exists() and checksum in checksums_path.read_bytes()

    def _protect_file(self, path: Path) -> ProtectedFile:
        return ProtectedFile(path, "an unedited file of this training", self._is_own_file)

    def _write_file(self, name: str, content: bytes) -> Path:
        self._read_checkpoint_header()
        file = self._protect_file(self.path / name)
        if name != CHECKPOINT:
            # The checksum comes first, so that a killed command leaves no file without one.
            with convert_write_errors(self.path):
                self._add_checksums([content])
        file.write(content)
        return file.path

    def resume(self, module: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Any] | None:
        """Load the checkpoint into `module` and `optimizer`, and return its `state`, or None if there is none."""
        header = self._read_checkpoint_header()
        if header is None:
            return None
        path = self.path / CHECKPOINT
        tensors, _ = read_tensors(path)
        load_tensors(module, tensors, path)
        moments: dict[int, dict[str, Tensor]] = {}
        for name in (name for name in tensors if name.startswith(_OPTIMIZER_PREFIX)):
            _, parameter_index, key = name.split("/")
            moments.setdefault(int(parameter_index), {})[key] = tensors[name]
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for index, entry in moments.items():
            # A fused optimizer pairs elements by memory offset, so each moment takes its parameter's layout.
            parameter = parameters[index]
            entry |= {
                key: torch.empty_like(parameter).copy_(moment)
                for key, moment in entry.items()
                if moment.shape == parameter.shape
            }
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        self.curves = header["curves"]
        return dict(header["state"])

    def save(self, module: nn.Module, optimizer: torch.optim.Optimizer, state: Mapping[str, object]) -> None:
        """Write a checkpoint of `module`, `optimizer` and `state`, which is JSON data, and then the curves."""
        moments = {
            f"{_OPTIMIZER_PREFIX}{index}/{key}": tensor
            for index, entry in optimizer.state_dict()["state"].items()
            for key, tensor in entry.items()
        }
        header = {
            "format": FORMAT,
            "recipe": self._config,
            "file_hashes": self._file_hashes,
            "state": state,
            "curves": self.curves,
        }
        self._write_file(CHECKPOINT, _serialize_tensors(module.state_dict() | moments, {"rigkit": json.dumps(header)}))
        if self.curves:
            self._write_curves()

    def _write_curves(self) -> None:
        from rigkit.kit.charts import render_chart

        names = list(dict.fromkeys(name for row in self.curves for name in row))
        x_column, *columns = names
        table = io.StringIO()
        writer = csv.DictWriter(table, names)
        writer.writeheader()
        writer.writerows(self.curves)
        self._write_file(_CURVES_TABLE, table.getvalue().encode())

        def draw_curves(*panels: Axes) -> None:
            for axes, name in zip(panels, columns, strict=True):
                points = [(row[x_column], row[name]) for row in self.curves if row.get(name) is not None]
                axes.plot(*zip(*points, strict=True), marker="." if len(points) < 60 else None)
                axes.set(xlabel=x_column, title=name)
                axes.locator_params("x", nbins=4)

        self._write_file(_CURVES_PLOT, render_chart(draw_curves, 3.2 * len(columns), len(columns)))

    def write_weights(self, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> Path:
        """Write `tensors` and `metadata` as the final weights, and return the file."""
        return self._write_file(WEIGHTS, _serialize_tensors(tensors, metadata))

    def finish(
        self,
        trained: nn.Module,
        runnable: nn.Module,
        inputs: Mapping[str, Tensor],
        outputs: Sequence[str],
        batched: bool = False,
        metadata: Mapping[str, str] | None = None,
    ) -> Path:
        """Write the weights of `trained`, and `runnable` as ONNX for inputs like `inputs`. Returns the ONNX file.

        If `batched`, the first dimension of each input is dynamic.
        """
        self.write_weights(trained.state_dict())
        return self._write_file(MODEL, _export_onnx(runnable, inputs, outputs, batched, metadata or {}))


def _serialize_tensors(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None) -> bytes:
    # Copied, because safetensors refuses tensors that share memory.
    copies = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    return safetensors.torch.save(copies, metadata)


def _export_onnx(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], batched: bool, metadata: Mapping[str, str]
) -> bytes:
    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        program = torch.onnx.export(
            module.cpu().eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamo=True,
            dynamic_shapes=[{0: "n"}] * len(inputs) if batched else None,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes each node's source file, with the paths of the machine that it ran on.
    graph: Any = model.graph
    for proto in (model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del proto.metadata_props[:]
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    return bytes(model.SerializeToString())
