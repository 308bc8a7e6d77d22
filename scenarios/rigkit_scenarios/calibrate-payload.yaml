# Tilts the tool to each side in free air, about its tip. Start with it pointing down, and 20 cm clear all round.
# Down is towards the floor, however the base is mounted: that distinguishes a ceiling mount from a flipped sensor sign.
# Then: rigkit calibrate payload RUN
version: 1
rate: 125

components:
  patient: {use: sim.patient, position: [-1, 0]}
  arm:
    use: sim.arm
    start: [0.3, 0, 0.12]
    back_off: 0.02
    start_check: zero # The full check needs the mass and the gravity that this run measures.
    inputs: {twist: tour.twist}
  wrist: {use: sim.force_torque, rate: 100}
  contact:
    use: payload
    mass: 0.35
    inputs: {wrench: wrist.wrench, pose: arm.pose}
  tour:
    use: tour
    stops:
      - {}
      - {turn: [0.5, 0, 0]}
      - {turn: [0.35, 0.35, 0]}
      - {turn: [0, 0.5, 0]}
      - {turn: [-0.35, 0.35, 0]}
      - {turn: [-0.5, 0, 0]}
      - {turn: [-0.3, -0.3, 0]}
      - {turn: [0, -0.35, 0]}
      - {turn: [0.3, -0.3, 0]}
      - {}
    inputs: {wrench: contact.wrench, pose: arm.pose}

limits:
  - {signal: contact.wrench, force: 15}

profiles:
  # Test it with --emulate. For your own rig, set the arm's `tool` and the payload's `mass` and `tip`, roughly.
  hardware:
    patient: null
    arm: {use: ur, model: ur3, host: "${UR_HOST}", tool: [0, 0, 0.1875], start_check: zero}
    wrist: {use: ft300, port: /dev/ttyUSB0, rate: null}
