"""A rig with no robot in it: a simulated oven, its heater and thermometer, and a PID controller."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo("oven", "world", "A lump of metal that loses heat", f"{__name__}.oven:Oven"),
        rigkit.ComponentInfo("oven.heater", "actuator", "The oven's heater", f"{__name__}.oven:Heater"),
        rigkit.ComponentInfo("oven.thermometer", "sensor", "The oven's thermometer", f"{__name__}.oven:Thermometer"),
        rigkit.ComponentInfo("oven.pid", "policy", "Holds a temperature", f"{__name__}.pid:Pid"),
    ]
