# Seats the tool's tip in a divot with 4 N, and pivots about it. Start with the tip just above the divot, and give
# `contact` the payload's calibration. Then: rigkit calibrate tip RUN
extends: calibrate-payload

components:
  patient: {divot: [0.3, 0, 0.105]}
  arm: {inputs: {twist: control.twist}}
  tour:
    speed: 0
    spin: 0.15
    touch: 2.5
    dwell: 1.5
    stops: [{}, {turn: [0.35, 0, 0]}, {turn: [0, 0.35, 0]}, {turn: [-0.35, 0, 0]}, {turn: [0, -0.3, 0]}, {}]
  # Heavily damped, since a divot is ten times as stiff as tissue.
  control:
    use: admittance
    force: 4
    law: fixed
    axes: [x, y, z]
    damping: 1500
    max_descent: 0.04
    inputs: {wrench: contact.wrench, pose: arm.pose, motion: tour.twist}
