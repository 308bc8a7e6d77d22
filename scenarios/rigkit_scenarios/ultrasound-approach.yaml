# `rigkit train ultrasound-approach` trains the approach agent. The bodies, starts and rooms are those of
# ultrasound-trial, with the torso, occluders and a slight tilt added. docs/autonomous.md shows how to use your own.
extends: ultrasound-trial
duration: 9
rate: 60

components:
  patient:
    shape: {choice: [torso, dome, block, waves]}
  arm:
    start_rotation: {uniform: [[-0.04, -0.04, -0.1], [0.04, 0.04, 0.1]]}
    delay: 1
    start_check: none # It would override the agent's first actions.
  wrist: {rate: null}
  camera:
    randomise: {choice: [1, 1, 1, 0.6, 0.3]}
    flicker: true
    clutter: {choice: [1, 3, 5]}
    occluders: {choice: [0, 0, 1, 2]}
  success: {finish: false}
  contact: {zero_time: 0.1}
  approach:
    training:
      steps: 720000
      environments: 128
      horizon: 4
      learning_rate: 0.0025
      discount: 0.7
      trace: 0.7
      guide: {signal: truth.offset, scale: 0.05}
  control:
    axes: [x, y, z]
    mass: 5 # A fast response makes the effect of each action clearer.
    inputs: {desired: approach.wrench, motion: null}
  truth: {rate: 3}
  reward:
    use: ultrasound.approach_reward
    inputs: {tip: truth.tip, target: truth.target, coupling: truth.coupling}

  # Components that the approach does not need
  probe: null
  echo: null
  felt: null
  align: null
  upright: null
  handover: null
  sweep: null
  metrics: null
  imaging: null

profiles: {hardware: null, classical: null, nulling: null, undisturbed: null}
