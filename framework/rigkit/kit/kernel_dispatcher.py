"""Adapts Numba's dispatcher to kernels. It overrides private members, so pyproject.toml caps Numba's version."""

# mypy: allow-untyped-calls

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numba.core import caching, codegen, compiler, registry
from numba.core.base import BaseContext
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types import Type
from numba.core.typing.templates import Signature

from rigkit.kit.file_lock import try_lock

_LOCK_TIMEOUT = 60.0
"""Seconds after which a process stops waiting for another's compilation, which may have been suspended."""
_LOCK_POLL_INTERVAL = 0.02


class _SelfContainedLibrary(codegen.JITCodeLibrary):
    """Machine code that calls its own copies of nested kernels, whatever else the process has loaded.

    Numba optimizes a nested kernel again inside each caller, which can fuse other multiplications and additions, and
    exports each copy as a weak symbol of the same name. All callers would use the copy that was loaded first, so
    rounding would depend on the order of loading and on the state of the cache.
    """

    def _finalize_final_module(self) -> None:
        functions = self._final_module.functions
        copies = [function for function in functions if function.linkage.name == "linkonce_odr"]
        for function in copies:
            function.linkage = "internal"
        super()._finalize_final_module()
        # Callers link this module's IR, and inline internal functions by other rules.
        for function in copies:
            function.linkage = "linkonce_odr"


class _KernelCompiler(compiler.Compiler):
    def compile_extra(self, func: Callable[..., object]) -> object:
        self.state.library = _SelfContainedLibrary(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    def rebuild(self, target_context: BaseContext, payload: tuple[Any, ...]) -> object:
        _, _, (object_code, _) = payload[0]
        if b"NRT_" in object_code:  # The kernel calls a function that needs Numba's runtime for memory allocation.
            target_context.refresh()
        return super().rebuild(target_context, payload)


class _KernelCache(caching.FunctionCache):
    """A cache that loads machine code without the compiler's registries, whose import takes 0.3 s."""

    _impl_class = _KernelCacheImpl

    def load_overload(self, sig: object, target_context: BaseContext) -> object:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    @contextlib.contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Exclude other processes from this kernel's cache. Proceeds without the lock if that fails or times out."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                file = stack.enter_context(Path(self.cache_path, f"{self._impl.filename_base}.lock").open("ab"))
                deadline = time.monotonic() + _LOCK_TIMEOUT
                while not try_lock(file.fileno()) and time.monotonic() < deadline:
                    time.sleep(_LOCK_POLL_INTERVAL)
            yield


class KernelDispatcher(registry.CPUDispatcher):
    """Compiles `py_func` with `targetoptions` and caches it. Of several processes that need it, only one compiles."""

    def __init__(
        self,
        py_func: Callable[..., object],
        locals: dict[str, object] | None = None,
        targetoptions: dict[str, object] | None = None,
    ) -> None:
        super().__init__(py_func, locals, targetoptions, _KernelCompiler)
        self._cache = _KernelCache(py_func)

    def compile(self, sig: str | tuple[Type, ...] | Signature) -> Callable[..., object]:
        if sig in self.overloads or self.is_compiling:
            return super().compile(sig)
        # Take the locks in the order in which a nested kernel's compilation takes them.
        with global_compiler_lock, self._cache.hold_lock():
            return super().compile(sig)
