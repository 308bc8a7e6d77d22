"""Generates each node's work for a tick as straight-line Python, as `dataclasses` generates `__init__`.

A general function spends most of a tick deciding what applies to this node and this signal; here that is
decided once. The source holds only integers and fixed names, never text from a scenario or a plugin.
Print `node.source` to read it.
"""

import functools
import inspect
import struct
from collections.abc import Iterable, Iterator, Sequence
from math import isfinite
from types import CodeType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from rigkit._core.compiler.plan import Signal
from rigkit._core.contract.errors import Fault, GuardViolationError
from rigkit._core.contract.signal_types import Flag, Scalar, Vector
from rigkit._core.engine.signal_store import SignalStore

if TYPE_CHECKING:
    from rigkit._core.engine.nodes import Node

type _Namespace = dict[str, Any]


def _create_type_error(signal: Signal, error: Exception) -> Fault:
    return Fault(f"{signal.name} is not a valid {signal.port.type.name}: {error}")


def _create_finiteness_error(signal: Signal, numbers: Sequence[float]) -> GuardViolationError:
    return GuardViolationError(f"{signal.name} is not finite: {', '.join(f'{number:g}' for number in numbers[:8])}")


_GLOBALS: _Namespace = {
    "create_type_error": _create_type_error,
    "create_finiteness_error": _create_finiteness_error,
    "isfinite": isfinite,
    "MALFORMED": (TypeError, ValueError, struct.error),
    "ndarray": np.ndarray,
    "frombuffer": np.frombuffer,
    "DOUBLE": np.dtype(np.float64),
}


def _indent_lines(lines: Iterable[str]) -> Iterator[str]:
    return ("    " + line for line in lines)


def _generate_conversion(signal: Signal, slot: int, namespace: _Namespace, unwrap: list[str]) -> Iterator[str]:
    """Yield code that runs `unwrap` and the type's `clean`, unless `value` already has the type's own form."""
    signal_type = signal.port.type
    base = next((cls for cls in (Vector, Scalar, Flag) if issubclass(signal_type, cls)), signal_type)
    size = len(signal_type.fields) if issubclass(signal_type, Vector) else 0
    has_wrong_shape = f"len(value) != {size}" if size else "value.ndim != 1"
    condition = {
        Vector: f"type(value) is not ndarray or value.dtype is not DOUBLE or {has_wrong_shape}",
        Scalar: "type(value) is not float",
        Flag: "type(value) is not bool",
    }.get(base, "True")
    namespace[f"clean{slot}"] = signal_type.clean
    conversion = f"clean{slot}(value)"
    if (base_clean := inspect.getattr_static(base, "clean")) is not inspect.getattr_static(signal_type, "clean"):
        # A subclass's `clean` applies to every sample, and its base's to what that returns.
        namespace[f"base_clean{slot}"] = MethodType(base_clean.__func__, signal_type)
        condition = "True"
        conversion = f"base_clean{slot}({conversion})"
    yield f"if {condition}:"
    yield from _indent_lines([*unwrap, f"value = {conversion}"])


def _generate_publish(signal: Signal, store: SignalStore, namespace: _Namespace, unwrap: list[str]) -> Iterator[str]:
    """Yield code that copies `value`, checks it, stores it and passes it to the listeners."""
    signal_type = signal.port.type
    slot = store.slots[signal.name]
    is_vector = issubclass(signal_type, Vector)
    is_scalar = issubclass(signal_type, Scalar)
    size = len(getattr(signal_type, "fields", ()))
    has_listeners = signal.has_listeners or bool(store.listeners[signal.name])
    namespace |= {f"signal{slot}": signal, f"listeners{slot}": store.listeners[signal.name]}
    namespace[f"unpack{slot}"] = struct.Struct(f"{size}d").unpack if size else lambda data: memoryview(data).cast("d")
    yield "try:"
    yield from _indent_lines(_generate_conversion(signal, slot, namespace, unwrap))
    if signal.required_length is not None:
        length, consumer = signal.required_length
        namespace[f"length_error{slot}"] = f"it has {{}} elements, and {consumer} expects {length}"
        yield f"    if len(value) != {length}: raise ValueError(length_error{slot}.format(len(value)))"
    if is_vector:
        # Bytes are the cheapest copy, and give consumers an array that cannot be changed.
        yield "    value = value.tobytes()"
    if has_listeners:
        yield f"    numbers = {f'unpack{slot}(value)' if is_vector else '(value,)' if is_scalar else '()'}"
    elif size and (signal.is_consumed or store.entries is not None):
        yield f"    if len(value) != {8 * size}: unpack{slot}(value)"
    yield "except MALFORMED as error:"
    yield f"    raise create_type_error(signal{slot}, error) from error"
    if store.entries is not None:
        yield f"entries.append(({slot}, tick, now, stamp, value))"
    if signal.is_consumed and is_vector:
        # Only NaN, infinity and numbers above 1e303 have these top bytes, and slicing is quicker than unpacking.
        yield f"if (127 in (top := value[7::8]) or 255 in top) and not isfinite(sum(unpack{slot}(value))):"
        yield f"    raise create_finiteness_error(signal{slot}, unpack{slot}(value))"
    elif signal.is_consumed and is_scalar:
        yield f"if not isfinite(value): raise create_finiteness_error(signal{slot}, (value,))"
    yield f"values[{slot}] = {'value = frombuffer(value)' if is_vector and signal.is_consumed else 'value'}"
    yield f"stamps[{slot}] = stamp"
    yield f"ticks[{slot}] = tick"
    if has_listeners:
        yield f"for listener in listeners{slot}:"
        yield "    listener(value, numbers, stamp)"


def _generate_emit(node: Node, store: SignalStore, namespace: _Namespace) -> Iterator[str]:
    """Yield code that publishes each output in `value`, the method's result."""
    unwrap = ["value, stamp = node.unwrap_result(value, now, stamp)", "if value is None: return"]
    if len(node.outputs) == 1:
        (signal,) = node.outputs.values()
        yield from _generate_publish(signal, store, namespace, unwrap)
        return
    yield "if type(value) is not dict:"
    yield from _indent_lines(unwrap)
    yield "result, absent_count = value, 0"
    for index, (name, signal) in enumerate(node.outputs.items()):
        namespace[f"key{index}"] = name
        yield f"if (value := result.get(key{index})) is None: absent_count += 1"
        yield "else:"
        yield from _indent_lines(_generate_publish(signal, store, namespace, []))
    yield f"if len(result) + absent_count != {len(node.outputs)}: node.check_keys(result)"


def _generate_call(node: Node, emit_lines: list[str]) -> Iterator[str]:
    """Yield code that calls the method if it is scheduled and has its inputs."""
    if node.rate_ratio is not None:
        yield "if tick < node.next_tick: return"
    if node.trigger_slot is not None:
        yield f"if ticks[{node.trigger_slot}] <= node.last_tick: return"
    if node.missing_slots:
        yield "if node.missing_slots and node.has_missing_input(): return"
    if node.consumers:
        yield "if any(consumer.is_behind(name) for consumer, name in node.consumers): return"
    if node.rate_ratio is not None:
        # Call n falls on the first tick at or after n * period, so rates that do not divide are exact on average.
        calls, ticks = node.rate_ratio
        yield f"node.next_tick = -(-(tick * {calls} // {ticks} + 1) * {ticks} // {calls})"
    yield f"stamp = {f'stamps[{node.timestamp_slots[0]}]' if node.timestamp_slots else 'now'}"
    for slot in node.timestamp_slots[1:]:
        yield f"if stamps[{slot}] < stamp: stamp = stamps[{slot}]"
    if not node.is_direct:
        yield "node.deliver_inputs(tick, now, stamp)"
        return
    yield "node.last_tick = tick"
    arguments = [f"values[{node.slots[name]}]" for name in node.parameter_names]
    keywords = ", ".join(f"parameter{index}: {argument}" for index, argument in enumerate(arguments))
    yield f"value = method({', '.join(arguments) if node.is_positional else f'**{{{keywords}}}'})"
    yield "if value is None: return"
    yield from emit_lines


@functools.lru_cache(maxsize=4096)
def _compile_source(source: str) -> CodeType:
    return compile(source, "<rigkit tick>", "exec")


def generate_functions(node: Node, store: SignalStore) -> None:
    """Set the `source`, `call` and `emit` of `node`."""
    namespace: _Namespace = _GLOBALS | {"node": node, "method": node.method}
    namespace |= {"values": store.values, "stamps": store.stamps, "ticks": store.ticks, "entries": store.entries}
    namespace |= {f"parameter{index}": name for index, name in enumerate(node.parameter_names)}
    emit_lines = list(_generate_emit(node, store, namespace))
    lines = ["def call(tick, now):", *_indent_lines(_generate_call(node, emit_lines))]
    lines += ["def emit(value, tick, now, stamp):", *_indent_lines(emit_lines)]
    node.source = "\n".join(lines)
    exec(_compile_source(node.source), namespace)
    node.call = namespace["call"]
    node.emit = namespace["emit"]
