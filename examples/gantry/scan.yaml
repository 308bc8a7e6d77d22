# The shipped scan on another make of arm and sensor: rigkit run scan.yaml --profile gantry
extends: ultrasound-scan
profiles:
  gantry:
    arm: {use: gantry}
    wrist: {use: gantry.cell}
    contact: {mass: 0.5, centre: [0, 0, 0.05], tip: [0, 0, 0.12]}
