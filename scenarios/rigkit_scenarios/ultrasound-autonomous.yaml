# The autonomous ultrasound robot. One agent finds the body in a camera image and touches it, another keeps the
# probe normal to the skin during a sweep, and it finds the body again after the arm is pushed or the body moves.
version: 1
rate: 125
duration: 60

components:
  patient:
    use: sim.patient
    position: [0.29, 0.06]
    height: 0.09
    breathing: {depth: 0.02, per_minute: 15}
  push: {use: sim.hand, moves: probe, at: 15, heading: -1.9}
  shift: {use: sim.hand, moves: body, at: 30, heading: -1.57, distance: 0.1}

  # Devices
  arm:
    use: sim.arm
    start: [0.24, -0.12, 0.18]
    back_off: 0.06
    max_travel: 0.45
    workspace: [[0.12, -0.25, 0.02], [0.42, 0.25, 0.26]]
    inputs: {twist: control.twist}
  wrist: {use: sim.force_torque, rate: 100}
  # The approach agent was trained for this viewpoint only. Retrain it for another.
  camera:
    use: sim.camera
    rate: 6
    width: 384
    height: 288
    position: [0.64, 0.0, 0.74]
    target: [0.27, 0.0, 0.12]
    field_of_view: 0.62
    occluders: 0
  probe: {use: sim.probe, rate: 16}

  # Estimates from the sensors
  contact:
    use: payload
    mass: 0.35
    inputs: {wrench: wrist.wrench, pose: arm.pose}
  felt:
    use: friction
    friction: 0.05
    inputs: {wrench: contact.wrench, pose: arm.pose}
  echo:
    use: ultrasound.contact
    inputs: {image: probe.image}

  # The two agents
  approach:
    use: ppo
    rate: 3
    model: ultrasound-autonomous/approach.onnx
    takes: {image: {type: image}}
    picture: [96, 72]
    gives: {wrench: {type: wrench, frame: tool, high: [10, 10, 10, 0, 0, 0], levels: 5, resultant: 10}}
    network: {features: 3, hidden: [64, 64]}
    inputs: {image: camera.image}
  align:
    use: ppo
    rate: 3
    model: ultrasound-autonomous/align.onnx
    takes: {wrench: {type: wrench, frame: tool, scale: [0.7, 0.7, 20, 0.2, 0.2, 1]}}
    gives: {wrench: {type: wrench, frame: tool, high: [0, 0, 0, 0.25, 0.25, 0], levels: [-1, -0.4, -0.12, 0, 0.12, 0.4, 1]}}
    inputs: {wrench: felt.wrench}

  # The state machine, and the controller that executes its command
  upright:
    use: upright
    inputs: {pose: arm.pose}
  handover:
    use: handover
    phases:
      approach:
        follow: [approach, upright]
        next:
          - {to: give_way, when: {felt: {measure: force, above: 4}, coupling: {below: 0.1}}, after: 0.4}
          - {to: align, when: {coupled: true}, after: 2.5}
          - {to: align, when: {coupling: {above: 0.1}}, after: 5}
      align:
        follow: [align]
        add: &press [0, 0, -10, 0, 0, 0]
        next:
          - {to: lift, when: {coupling: {below: 0.1}}, after: 0.25}
          - &pushed {to: lift, when: {felt: {measure: sideways, above: 3}}}
          - &steep {to: lift, when: {tilt: {above: 0.55}}}
          - {to: sweep, when: {coupled: true}, after: 2}
          - {to: lift, after: 8}
      sweep:
        follow: [align]
        add: *press
        next:
          - *pushed
          - *steep
          - {to: lift, when: {coupled: false}, after: 0.2}
          - {to: lift, after: 12}
      # Something other than skin is touching the probe, or contact with the skin is lost.
      give_way:
        follow: [upright]
        next: [{to: approach, when: {felt: {measure: force, below: 2}}, after: 0.7}]
      lift:
        add: [0, 0, 10, 0, 0, 0]
        next: [{to: give_way, after: 1.2}]
    inputs:
      approach: approach.wrench
      align: align.wrench
      upright: upright.wrench
      tilt: upright.tilt
      felt: felt.wrench
      coupled: echo.coupled
      coupling: echo.fraction
  sweep:
    use: sweep
    speed: 0.01
    dwell: 0
    path: [[0, 0.03], [0, -0.03]]
    inputs: {wrench: contact.wrench, pose: arm.pose, active: handover.sweep}
  control:
    use: admittance
    force: 0
    axes: [x, y, z, rx, ry]
    mass: 50 # Smooths the approach agent's steps.
    max_descent: 0.2
    follow: {landing_speed: 0.025} # As fast as the agent moves sideways. The workspace keeps it off the table.
    inputs: {wrench: contact.wrench, pose: arm.pose, desired: handover.command, motion: sweep.twist}

  # From the true state while there is a simulated patient, and otherwise from the sensors
  truth: {use: sim.truth, rate: 16}
  success:
    use: ultrasound.success
    inputs: {tip: truth.tip, target: truth.target, coupling: truth.coupling}
  metrics:
    use: ultrasound.metrics
    inputs: {wrench: [patient.wrench, contact.wrench], tilt: [patient.tilt], during: handover.sweep}
  imaging:
    use: ultrasound.imaging
    inputs: {coupling: [truth.coupling, echo.fraction], skin_area: [truth.skin_area], during: handover.sweep}

limits:
  - {signal: contact.wrench, force: 15}

profiles:
  undisturbed: {push: null, shift: null}
  # No learning: a path planned on a stereo camera's surface, and torque nulling.
  classical:
    stereo: {use: sim.stereo, occluders: 0}
    approach:
      use: ultrasound.planner
      rate: 25
      inputs: {image: null, heights: stereo.heights, pose: arm.pose}
    align: &nulling {use: orientation, rate: null, inputs: {wrench: contact.wrench, pose: arm.pose}}
  # Torque nulling instead of the orientation agent alone.
  nulling:
    align: *nulling
  # The paper's rig. Test it with --emulate. For your own, set the arm's `tool` and the payload's `mass` and `tip`.
  hardware:
    patient: null
    push: null
    shift: null
    truth: null
    success: null
    arm:
      use: ur
      model: ur3
      host: "${UR_HOST}"
      tool: [0, 0, 0.1875]
      back_off: 0.06
      max_travel: 0.45
      workspace: [[0.12, -0.25, 0.02], [0.42, 0.25, 0.26]]
    wrist: {use: ft300, port: /dev/ttyUSB0, rate: null}
    camera: {use: hikvision, host: "${CAMERA_HOST}", password: "${CAMERA_PASSWORD}"}
    probe: {use: openigtlink, host: "${SCANNER_HOST}"}
