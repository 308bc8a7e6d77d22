"""The digital inputs and outputs of a UR controller, as named flags."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from time import perf_counter, sleep
from typing import Annotated, Concatenate, Self

from pydantic import AfterValidator, StrictBool, model_validator

from rigkit import Fault, Flag, Input, Output, SafetyStop
from rigkit.kit import network
from rigkit.kit.driver import Driver
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.port_names import PortName
from rigkit.kit.stream import Acquired
from rigkit.lowlevel import ServiceClient, format_error, format_suggestion
from rigkit_devices.ur import dashboard, rtde
from rigkit_devices.ur.io_worker import CALL_TIMEOUT, DigitalIOWorker, PinState
from rigkit_devices.ur.messages import RtdeError

_FOLLOW_TIMEOUT = 0.5
"""Seconds for which an output may differ from its command."""
_CONFIRMATION_DELAY = 0.03
"""Seconds after which a packet reflects every command that preceded the safe values."""


def _validate_pin(pin: str) -> str:
    if pin not in rtde.PIN_BITS:
        ranges = ", ".join(f"{bank}_0 to {bank}_{count - 1}" for bank, count in rtde.PIN_COUNTS.items())
        raise ValueError(f'there is no pin "{pin}". The pins are {ranges}')
    return pin


Pin = Annotated[str, AfterValidator(_validate_pin)]


def _get_level(bits: int, pin: str) -> bool:
    return bool(bits >> rtde.PIN_BITS[pin] & 1)


class DigitalIO(Driver):
    """It runs no program on the robot, so it works with or without a `ur` arm. A stop changes only `safe_values`."""

    class Settings(Driver.Settings):
        host: network.Host
        """The robot's address."""
        digital_inputs: dict[PortName, Pin] = {}
        """The pins to read, as in {part_present: tool_0}. Each name becomes an output port."""
        digital_outputs: dict[PortName, Pin] = {}
        """The pins to set, as in {vacuum: standard_3}. Each name becomes an input, and `measured_NAME` an output."""
        safe_values: dict[PortName, StrictBool] = {}
        """The levels that a stop sets, by name in `digital_outputs`. The other outputs keep their state."""

        @model_validator(mode="after")
        def check_names(self) -> Self:
            if not (self.digital_inputs or self.digital_outputs):
                raise ValueError("it has no pins. Set `digital_inputs` or `digital_outputs`")
            for name in self.safe_values.keys() - self.digital_outputs.keys():
                suggestion = format_suggestion(name, self.digital_outputs)
                raise ValueError(f'`safe_values` has "{name}", which is not in `digital_outputs`. {suggestion}')
            for pin, name_count in Counter(self.digital_outputs.values()).items():
                if name_count > 1:
                    raise ValueError(f"`digital_outputs` has {name_count} names for the pin {pin}")
            for name in self.digital_outputs:
                if f"measured_{name}" in self.digital_inputs:
                    raise ValueError(f'"measured_{name}" is the state of the output "{name}". Rename that input')
            return self

    settings: Settings
    default_rate = 25.0
    stop_timeout = 3.0  # Allows for a new worker process, if the connection was lost.
    _client: ServiceClient[DigitalIOWorker] | None = None

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        commanded_pins = settings.digital_outputs.items()
        self.inputs = {name: Input(Flag, f"The level to set on the output {pin}") for name, pin in commanded_pins}
        self.outputs = {name: Output(Flag, f"The input {pin}") for name, pin in settings.digital_inputs.items()}
        self.outputs |= {f"measured_{name}": Output(Flag, f"The output {pin}") for name, pin in commanded_pins}
        self._safe_levels = {settings.digital_outputs[name]: level for name, level in settings.safe_values.items()}

    def open(self) -> None:
        require_extra("hardware", "rtde_receive", "rtde_io", wheels="x86-64 Linux and Windows, and Apple silicon")
        self._is_engaged = False
        super().open()

    def connect(self) -> None:
        dashboard.read_identity(self.settings.host)  # Its errors name their cause, and the library's do not.
        self._commanded_levels: dict[str, bool] = {}
        self._follow_deadlines: dict[str, float] = {}
        self._confirmation_time: float | None = None
        self._worker_errors: list[RtdeError] = []
        request_timeout = max(self.settings.command_timeout, 3 * self.period)
        self._client = ServiceClient(
            partial(DigitalIOWorker, self.settings.host, self._safe_levels, request_timeout),
            on_event=self._worker_errors.append,
        )
        try:
            self._client.wait_until_started(self.settings.connect_timeout)
        except Exception as error:
            raise self._convert_worker_error(error) from None

    def _convert_worker_error(self, error: Exception) -> Fault:
        if isinstance(error, RtdeError):
            return error
        if self._worker_errors:
            return self._worker_errors[0]
        return Fault(f"ur-rtde failed, or got no answer from the robot ({format_error(error)})")

    def _call_worker[**Parameters, Result](
        self,
        method: Callable[Concatenate[DigitalIOWorker, Parameters], Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        assert self._client is not None
        try:
            return self._client.call(CALL_TIMEOUT, method, *args, **kwargs)
        except Exception as error:
            raise self._convert_worker_error(error) from None

    def diagnose_timeout(self) -> str:
        return "The robot's RTDE data has stopped, or is corrupt"

    def check(self) -> None:
        self._check_safety_status(self._state)
        if self.inputs:
            self._call_worker(DigitalIOWorker.reserve_outputs)

    def _check_safety_status(self, state: PinState) -> None:
        if safety_stop := rtde.describe_safety_stop(state.safety_status_bits):
            raise SafetyStop(f"the robot is in {safety_stop}, which only you can clear, on the pendant")

    def take_control(self) -> None:
        self._call_worker(DigitalIOWorker.engage)
        self._is_engaged = True

    def exchange(self, command: dict[str, bool] | None) -> Acquired | None:
        settings = self.settings
        levels = {settings.digital_outputs[name]: level for name, level in (command or {}).items()}
        changed_levels = dict(levels.items() - self._commanded_levels.items())
        state = self._call_worker(DigitalIOWorker.exchange, changed_levels)
        self._commanded_levels |= changed_levels
        self._follow_deadlines |= dict.fromkeys(changed_levels, perf_counter() + _FOLLOW_TIMEOUT)
        if state is None:
            return None
        self._state = state
        if self._is_engaged:
            self._check_safety_status(state)
            self._check_outputs_follow(state)
        values = {name: _get_level(state.input_bits, pin) for name, pin in settings.digital_inputs.items()}
        for name, pin in settings.digital_outputs.items():
            values[f"measured_{name}"] = _get_level(state.output_bits, pin)
        return Acquired(values, state.acquisition_time)

    def _check_outputs_follow(self, state: PinState) -> None:
        for pin, level in self._commanded_levels.items():
            if _get_level(state.output_bits, pin) != level and state.acquisition_time > self._follow_deadlines[pin]:
                raise Fault(
                    f"the output {pin} is commanded {'high' if level else 'low'}, and is not. "
                    "Is it a safety output, or does a program or an I/O action under Installation set it?"
                )

    def make_safe(self) -> bool:
        self._is_engaged = False
        if not self._safe_levels:
            return True
        if self._confirmation_time is None:
            self._call_worker(DigitalIOWorker.set_safe_levels)
            self._confirmation_time = perf_counter() + _CONFIRMATION_DELAY
            sleep(_CONFIRMATION_DELAY)
        state = self._call_worker(DigitalIOWorker.exchange, {})
        if state is None or state.acquisition_time < self._confirmation_time:
            return False
        return all(_get_level(state.output_bits, pin) == level for pin, level in self._safe_levels.items())

    def disconnect(self) -> None:
        client = self._client
        self._client = None
        if client is not None:
            client.close(timeout=0.3)
