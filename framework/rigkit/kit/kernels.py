"""Numba kernels that are compiled before the loop starts and have a low call overhead."""

import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable
from numpy.typing import ArrayLike

from rigkit import Array
from rigkit.kit.kernel_dispatcher import KernelDispatcher

#: What `make_struct` returns: an array of one record. Annotate a kernel's state parameter with it.
type Struct = np.recarray[tuple[int], Any]
#: `struct[0]`, or a nested struct: the value whose attributes are the fields inside a kernel.
type Record = np.record

# Disable Numba's reference counting (`_nrt`), which costs more than the arithmetic of a small kernel.
_JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "fastmath": {"contract", "arcp", "nsz"}}
_KERNEL_OPTIONS = _JIT_OPTIONS | {"nopython": True, "no_cfunc_wrapper": True}

_kernel_modules: set[str] = set()
_entry_point_cache: dict[tuple[object, ...], object] = {}


class _CompilationNotifier(event.Listener):
    """Print one notice when a kernel is first compiled. Numba prints nothing, so a first run would seem to hang."""

    _has_notified = False

    def on_start(self, compile_event: event.Event) -> None:
        if not self._has_notified and compile_event.data["dispatcher"].py_func.__module__ in _kernel_modules:
            self._has_notified = True
            if sys.stderr is not None and sys.stderr.isatty():
                print("Compiling kernels, which takes about 30 s and happens once.", file=sys.stderr)

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotifier())


def _hash_imported_sources(module_name: str) -> str:
    """Return a checksum of the compiler's set-up and the kernel modules that `module_name` imports, transitively."""
    module_names = [module_name]
    for name in module_names:
        for value in vars(sys.modules[name]).values():
            defining_module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
            if defining_module in _kernel_modules and defining_module not in module_names:
                module_names.append(defining_module)
    module_names[:1] = __name__, KernelDispatcher.__module__
    sources = (Path(sys.modules[name].__file__ or "").read_bytes() for name in module_names)
    return f"{zlib.crc32(b''.join(sources)):08x}"


def kernel[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Compile `function` on first use, and cache the machine code on disk.

    A kernel cannot allocate memory: pass it the arrays to fill.
    """
    _kernel_modules.add(function.__module__)
    # Numba invalidates its cache only when the kernel's own file changes, so it would keep a helper's stale code.
    function.__qualname__ += f"_{_hash_imported_sources(function.__module__)}"
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    return cast(Callable[Params, Result], KernelDispatcher(function, targetoptions=_KERNEL_OPTIONS))


def inline_kernel[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Register `function` so that kernels can call it inline. It remains a plain Python function."""
    _kernel_modules.add(function.__module__)
    return register_jitable(forceinline=True, **_JIT_OPTIONS)(function)


def compile_kernel[**Params, Result](
    function: Callable[Params, Result], *example_arguments: object
) -> Callable[Params, Result]:
    """Compile the kernel `function` for the types of `example_arguments`, and return its unchecked entry point.

    Call this in `open`, so that no tick waits for the compiler. The entry point skips Numba's type checks, so pass
    it only arrays with the dtype and layout of the examples. `make_readonly_array` gives the type of a port's vector.
    """
    if not hasattr(function, "compile"):  # NUMBA_DISABLE_JIT=1, for stepping through a kernel.
        return function
    # Numba takes a millisecond to infer a record's type, which would be a large part of a simulation's reset.
    cache_key = function, *(_get_type_key(argument) for argument in example_arguments)
    if cache_key not in _entry_point_cache:
        _entry_point_cache[cache_key] = function.compile(tuple(map(numba.typeof, example_arguments)))
    return cast(Callable[Params, Result], _entry_point_cache[cache_key])


def _get_type_key(value: object) -> object:
    """Return a key that is equal for values of the same Numba type, and cheap to compute for arrays and floats."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return type(value) if type(value) in (float, bool) else numba.typeof(value)


def make_readonly_array(*values: float) -> Array:
    """Return `values` in an array of the type that an input port delivers: contiguous, float64 and read-only."""
    array = np.array(values, np.float64)
    array.setflags(write=False)
    return array


def make_struct(**fields: ArrayLike) -> Struct:
    """Pack named floats and float arrays into one kernel argument.

    In a kernel, `record = struct[0]` gives the fields as `record.name`. In Python, `struct.name[0]` is the field,
    which is a view if it is an array. A value that is itself a struct is copied in, and a kernel can pass that field
    to a helper.
    """
    layout = [
        (name, value.dtype) if isinstance(value, np.recarray) else (name, np.float64, np.shape(value))
        for name, value in fields.items()
    ]
    struct = np.zeros(1, np.dtype(layout, align=True))
    for name, value in fields.items():
        struct[name] = value
    return struct.view(np.recarray)
