# A simulated UR3 lowers an ultrasound probe onto a breathing body, holds 10 N, keeps the probe normal to
# the skin while it sweeps across, and backs off. `rigkit plugins NAME` lists a component's settings.
version: 1
rate: 125
duration: 30

components:
  patient:
    use: sim.patient
    stiffness: 1500
    friction: 0.05
    breathing: {depth: 0.02, per_minute: 15}

  # Devices
  arm:
    use: sim.arm
    world: patient
    inputs: {twist: control.twist}
  wrist: {use: sim.force_torque, world: patient, rate: 100}
  camera: {use: sim.camera, world: patient, rate: 5}
  probe: {use: sim.probe, world: patient, rate: 16}

  # Control, which uses only the devices' measurements
  contact:
    use: payload
    mass: 0.35
    inputs: {wrench: wrist.wrench, pose: arm.pose}
  align:
    use: orientation
    friction: 0.05
    inputs: {wrench: contact.wrench, pose: arm.pose}
  sweep:
    use: sweep
    speed: 0.01
    path: [[0, 0.04], [0, -0.04]]
    inputs: {wrench: contact.wrench, pose: arm.pose}
  control:
    use: admittance
    force: 10
    inputs: {wrench: contact.wrench, pose: arm.pose, desired: align.wrench, motion: sweep.twist}

  # From the true state while there is a simulated patient, and otherwise from the force sensor
  metrics:
    use: ultrasound.metrics
    inputs:
      wrench: [patient.wrench, contact.wrench]
      tilt: [patient.tilt]

limits:
  - {signal: contact.wrench, force: 15}

profiles:
  no-images:
    camera: null
    probe: null
  standing:
    sweep: {speed: 0}
  # The paper's rig. Test it with --emulate. For your own, set the arm's `tool` and the payload's `mass` and `tip`.
  hardware:
    patient: null
    arm: {use: ur, model: ur3, host: "${UR_HOST}", tool: [0, 0, 0.1875]}
    wrist: {use: ft300, port: /dev/ttyUSB0, rate: null}
    camera: {use: hikvision, host: "${CAMERA_HOST}", password: "${CAMERA_PASSWORD}"}
    probe: {use: openigtlink, host: "${SCANNER_HOST}"}
  # After `hardware`: a UR3e, whose own force sensor replaces the FT300.
  e-series:
    arm: {model: ur3e, tool: [0, 0, 0.15]}
    wrist: null
    contact: {inputs: {wrench: arm.wrench}}
