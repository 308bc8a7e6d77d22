# Moves the probe 2 cm up and down over a water tank's floor. Start with it pointing down, 2 to 3 cm above the floor.
# Then: rigkit calibrate time RUN, and rigkit calibrate latency RUN
extends: calibrate-payload

components:
  probe: {use: sim.tank, floor: 0.095}
  tour:
    dwell: 0
    speed: 0.05
    stops: [&up {shift: [0, 0, -0.02]}, {}, *up, {}, *up, {}, *up, {}]

profiles:
  hardware:
    probe: {use: openigtlink, host: "${SCANNER_HOST}"}
