# Heats an oven to 350 K and holds it there for a quarter of an hour.
rate: 10
duration: 900
components:
  oven: {use: oven}
  thermometer: {use: oven.thermometer}
  pid: {use: oven.pid, rate: 2, target: 350, inputs: {temperature: thermometer.temperature, applied: heater.applied_power}}
  heater: {use: oven.heater, inputs: {power: pid.power}}
limits:
  - {signal: thermometer.temperature, max: 370}
