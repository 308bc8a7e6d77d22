# One trial of the paper's experiments. The seed draws the body, the start and the room, and the run ends at a
# success. `rigkit evaluate ultrasound-autonomous` runs many; run one by its seed to see what happened in it.
extends: ultrasound-autonomous
duration: 18

components:
  patient:
    shape: {choice: [dome, block, waves]}
    position: {uniform: [[0.24, -0.11], [0.32, 0.11]]}
    heading: {uniform: [-3.1416, 3.1416]}
    height: {uniform: [0.08, 0.1]}
    stiffness: {log_uniform: [500, 3000]}
    friction: {uniform: [0.02, 0.1]}
    breathing: {depth: {uniform: [0, 0.02]}, per_minute: {uniform: [10, 18]}}
  arm:
    start: {uniform: [[0.21, -0.15, 0.125], [0.32, 0.15, 0.19]]}
  camera: {rate: 3, width: 192, height: 144, randomise: 1, misplaced: 0.015}
  probe: {pixel: 0.0005}
  success: {finish: true}
  push: null
  shift: null

profiles:
  still: {}
  moving:
    patient: {drift: {uniform: [[-0.004, -0.004, 0], [0.004, 0.004, 0]]}}
  occluded:
    camera: {occluders: 2}
  pushed:
    push: {use: sim.hand, at: {uniform: [2, 7]}, heading: {uniform: [-3.1416, 3.1416]}}
    success: {inputs: {armed: push.finished}}
  # The shipped agent never trained on a checked cloth, coloured light, or this much clutter or noise.
  restyled:
    camera: {checks: 0.35, tint: {uniform: [[0.6, 0.6, 0.6], [1, 1, 1]]}, clutter: 8, noise: 6}
