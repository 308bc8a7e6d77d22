"""Runs an ONNX model. This is the one module that imports ONNX Runtime."""

import os
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rigkit import InputError

_DTYPES = {"float": "float32", "double": "float64"}


class _NodeArg(Protocol):
    """ONNX Runtime's description of an input or output."""

    name: str
    type: str
    shape: list[int | str | None]


class Tensor(NamedTuple):
    """The shape and element type of a model's input or output."""

    shape: tuple[int | None, ...]
    """None for a dynamic dimension."""
    dtype: np.dtype

    @property
    def layout(self) -> list[int]:
        """The shape for `reshape`. A dynamic first dimension of several is the batch, so 1; any other is -1."""
        return [size or (1 if axis == 0 and len(self.shape) > 1 else -1) for axis, size in enumerate(self.shape)]

    @property
    def size(self) -> int | None:
        """The element count, or None if it is dynamic."""
        return None if -1 in self.layout else prod(self.layout)


class Model:
    """The ONNX model at `path`. Raises InputError if the file is missing or cannot be loaded.

    It runs on one thread, so that results repeat bit for bit and the other cores stay free for the loop.
    """

    def __init__(self, path: Path) -> None:
        # ONNX Runtime's wheels upload telemetry unless this is set before the import.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        if not path.is_file():
            raise InputError(f"{path}: there is no such model file.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            cause = str(error).rpartition("failed:")[2].rpartition(" : ")[2].strip()
            raise InputError(f"{path}: not an ONNX model that can be run: {cause}") from error
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.inputs = self._describe_tensors(self._session.get_inputs())
        self.outputs = self._describe_tensors(self._session.get_outputs())
        """The outputs that are numeric tensors."""

    @staticmethod
    def _describe_tensors(nodes: list[_NodeArg]) -> dict[str, Tensor]:
        tensors = {}
        for node in nodes:
            element_type = node.type.removeprefix("tensor(").removesuffix(")")
            dtype_name = _DTYPES.get(element_type, element_type)
            if dtype_name in np.sctypeDict:
                shape = tuple(size if isinstance(size, int) and size > 0 else None for size in node.shape)
                tensors[node.name] = Tensor(shape, np.dtype(dtype_name))
        return tensors

    def run(self, outputs: list[str], inputs: Mapping[str, object]) -> list[NDArray[Any]]:
        """Run the model on the arrays `inputs`, and return the tensors named in `outputs`, in that order."""
        results: list[NDArray[Any]] = self._session.run(outputs, inputs)
        return results
