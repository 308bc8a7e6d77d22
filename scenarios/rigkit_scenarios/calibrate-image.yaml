# Images a water tank's floor from many poses. Start with the probe pointing down, 2.5 cm above the floor, and the
# tank's walls 15 cm away. Then: rigkit calibrate image RUN
extends: calibrate-timing

components:
  tour:
    dwell: 0.6
    stops:
      - {}
      - {shift: [0, 0, -0.025]}
      - {shift: [-0.03, 0, -0.01], turn: [0, 0.4, 0]}
      - {shift: [-0.03, 0.03, 0], turn: [0.35, 0.3, 0]}
      - {shift: [0, 0.03, -0.02], turn: [0.4, 0, 0]}
      - {shift: [0, 0.03, 0.005], turn: [0.5, 0, 0.5]}
      - {shift: [0.02, 0, -0.005], turn: [0.3, -0.3, 0.5]}
      - {shift: [0, 0, -0.015], turn: [0, -0.35, 0]}
      - {shift: [0, -0.03, 0], turn: [-0.3, -0.3, -0.5]}
      - {shift: [-0.03, -0.03, -0.02], turn: [-0.4, 0, -0.5]}
      - {shift: [0, -0.03, 0.005], turn: [-0.5, 0, 0]}
      - {shift: [0.02, 0, -0.005], turn: [-0.35, 0.35, 0]}
      - {shift: [0.02, 0.02, -0.015], turn: [0, 0.3, 0.6]}
      - {shift: [-0.03, 0, 0.005], turn: [0, 0, 0.6]}
      - {}
