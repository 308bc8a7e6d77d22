# An arm goes home, moves aside, descends in a straight line, grips an object, lifts it and returns home.
# The waypoints are relative to `home`, so each profile states only its arm and that arm's home.
version: 1
rate: 125

components:
  arm:
    use: sim.arm
    model: ur3e
    tool: [0, 0, 0.15]
    joints: [0.2, -1.6, 1.4, -1.4, -1.57, 0]
    inputs: {joint_target: move.joint_target}
  gripper:
    use: sim.gripper
    object_width: 0.05
    inputs: {opening_target: move.opening_target}
  move:
    use: trajectory
    named_joints:
      home: [0, -1.57, 1.57, -1.57, -1.57, 0]
    waypoints:
      - {joints: home}
      - {offset: [0, 0.06, 0], gripper: 1}
      - {offset: [0, 0, -0.05], linear: true, speed: 0.1, gripper: 0}
      - {offset: [0, 0, 0.05], linear: true, speed: 0.1}
      - {joints: home}
    inputs: {joints: arm.joints, opening: gripper.opening, moving: gripper.moving, holding: gripper.holding}

profiles:
  # fr3.urdf, expanded from the franka_description package with its hand.
  fr3:
    arm:
      model: null
      urdf: "${FR3_URDF}"
      tip_link: fr3_hand_tcp
      tool: [0, 0, 0]
      joints: [0.2, -0.7, 0, -2.2, 0, 1.5, 0.785]
    move:
      named_joints: {home: [0, -0.785, 0, -2.356, 0, 1.571, 0.785]}
  # iiwa14.xml, from MuJoCo Menagerie.
  iiwa14:
    arm:
      model: null
      mjcf: "${IIWA14_MJCF}"
      tip_link: attachment_site
      joints: [0.1, 0.4, 0, -1.5, 0, 1.2, 0]
    move:
      named_joints: {home: [0, 0.5, 0, -1.57, 0, 1.07, 0]}
  so101:
    arm:
      model: so101
      tool: [0, 0, 0]
      joints: [0.2, -0.3, 0, 1.2, 0]
    move:
      named_joints: {home: [0, -0.2, 0, 1.4, 0]}
  # A UR3e with a Robotiq 2F-85. Test it with --emulate.
  ur-hardware:
    arm: {use: ur, model: ur3e, host: "${UR_HOST}", tool: [0, 0, 0.15]}
    gripper: {use: robotiq, port: "${ROBOTIQ_PORT}"}
  # After `so101`: the real arm, whose own gripper replaces the simulated one. Test it with --emulate.
  so101-hardware:
    arm:
      use: so101
      port: "${SO101_PORT}"
      servo_calibration: "${SO101_CALIBRATION}"
      inputs: {opening_target: move.opening_target}
    gripper: null
    move:
      named_joints: {home: [0, -0.2, 0, 1.4, 0]}
      tolerance: 0.05 # Its servos sag under gravity.
      inputs: {opening: arm.opening, moving: arm.moving, holding: arm.holding}
