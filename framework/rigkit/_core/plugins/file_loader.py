"""Loads a plugin from a single Python file instead of a package."""

import importlib.util
import inspect
import os
import re
import sys
import traceback
import zlib
from pathlib import Path
from types import ModuleType, SimpleNamespace

from rigkit._core.contract.component import get_role_names
from rigkit._core.contract.errors import InputError, format_error
from rigkit._core.plugins.hookspecs import ComponentInfo, hookimpl
from rigkit._core.plugins.registry import installed


def _import_file(path: Path) -> ModuleType:
    import cloudpickle

    # Use a unique module name, so that a file such as signal.py or test.py shadows no other module.
    name = f"rigkit_file_{zlib.crc32(os.fsencode(path.resolve())):08x}"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if spec is None or not path.is_file():
        raise InputError(f"{path}: there is no such Python file.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    directory = str(path.resolve().parent)
    if directory not in sys.path:
        sys.path.append(directory)
    try:
        # Compile from source: cached bytecode would miss an edit made within the same second.
        exec(compile(path.read_bytes(), spec.origin or "", "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        raise InputError(f"{path}{f':{lines[-1]}' if lines else ''}: {format_error(error)}") from error
    cloudpickle.register_pickle_by_value(module)
    return module


def add_plugin(file: str | os.PathLike[str]) -> None:
    """Register the component classes in the Python `file` by name: `PulseMeter` becomes `pulse_meter`.

    If it has `@rigkit.hookimpl` functions, they are registered instead. Adding a file again reloads it. Raises
    InputError if the file cannot be imported or provides nothing.
    """
    path = Path(file)
    module = _import_file(path)
    infos = []
    for cls in dict.fromkeys(value for value in vars(module).values() if isinstance(value, type)):
        roles = get_role_names(cls)
        if roles and cls.__module__ == module.__name__ and not cls.__name__.startswith("_"):
            name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).lower()
            infos.append(ComponentInfo(name, roles[-1], inspect.cleandoc(cls.__doc__ or "").partition("\n")[0], cls))
    has_hooks = any(hasattr(value, "rigkit_impl") for value in vars(module).values() if inspect.isfunction(value))
    if not (infos or has_hooks):
        raise InputError(f"{path}: it defines no Sensor, Actuator, Policy, Analyzer or World.")
    try:
        provider = module if has_hooks else SimpleNamespace(rigkit_components=hookimpl(lambda: infos))
        installed().register_plugin(f"the file {path.name} ({module.__name__[-8:]})", provider)
    except Exception as error:
        raise InputError(f"{path}: {format_error(error)}") from error
    if path.resolve() not in installed().files:
        installed().files.append(path.resolve())
