# `rigkit train ultrasound-orientation` trains the orientation agent. Each episode lands the probe with a random
# tilt, and the reward comes from the force sensor alone. So the same scenario fine-tunes on hardware:
#   rigkit train ultrasound-orientation --profile hardware --from shipped
extends: ultrasound-autonomous
duration: 12

components:
  patient:
    shape: {choice: [torso, dome, block, waves]}
    position: {uniform: [[0.26, -0.03], [0.32, 0.03]]}
    heading: {uniform: [-3.1416, 3.1416]}
    height: 0.1
    stiffness: {log_uniform: [500, 3000]}
    friction: {uniform: [0.03, 0.07]}
    breathing: {depth: {uniform: [0, 0.02]}, per_minute: {uniform: [10, 18]}}
  arm: {start: [0.29, 0, 0.12], start_check: none} # The hardware profile's arm has the check.
  wrist: {noise: {log_uniform: [0.05, 0.5]}}
  align:
    inputs: {active: {signal: handover.learn, delayed: true}}
    training: {steps: 150000, discount: 0.7, trace: 0.6, epochs: 4}
  reward:
    use: ultrasound.torque_reward
    inputs: {wrench: felt.wrench}

  episode: {use: episode, rest: 2.5}
  upright:
    lean: 0.25
    inputs: {redraw: {signal: handover.lean, delayed: true}}
  handover:
    phases:
      lean:
        follow: [upright]
        next: [{to: land, when: {running: true}, after: 0.8}]
      land:
        follow: [upright]
        add: &press [0, 0, -10, 0, 0, 0]
        next:
          - &rest {to: lift, when: {running: false}}
          - {to: learn, when: {felt: {measure: force, above: 7}}, after: 0.2}
      learn:
        follow: [align]
        add: *press
        next: [*rest]
      lift:
        add: [0, 0, 10, 0, 0, 0]
        next: [{to: lean, when: {felt: {measure: force, below: 2}}, after: 0.9}]
    inputs: {running: episode.running, approach: null, tilt: null, coupled: null, coupling: null}
  sweep:
    speed: {choice: [0, 0.005, 0.01, 0.012]}
    dwell: 2
    path: {choice: [[[0, 0.03], [0, -0.03]], [[0.03, 0], [-0.03, 0]], [[0.02, -0.02], [-0.02, 0.02]]]}
    inputs: {active: null}
  metrics:
    inputs: {during: handover.learn}

  # Components that the orientation agent does not need
  push: null
  shift: null
  camera: null
  probe: null
  echo: null
  approach: null
  truth: null
  success: null
  imaging: null

profiles:
  classical: null
  nulling: null
  undisturbed: null
  # Start with the probe in free air, a few centimetres above a phantom. Each update takes about 100 decisions.
  hardware:
    camera: null
    probe: null
    sweep: {speed: 0}
    align:
      training: {steps: 3000, horizon: 96, batch: 48, epochs: 4, learning_rate: 0.0001, discount: 0.7, trace: 0.6}
