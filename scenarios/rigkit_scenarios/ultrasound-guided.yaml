# The scan, with its force set by the image, which also overrides the torque when one end of the face lifts off.
extends: ultrasound-scan

components:
  confidence:
    use: ultrasound.confidence
    exact: false
    inputs: {image: probe.image}
  guide:
    use: ultrasound.guide
    inputs: {lines: confidence.lines, wrench: contact.wrench, desired: align.wrench, motion: sweep.twist}
  sweep: {touch: 1}
  control:
    force: 0
    inputs: {desired: guide.wrench, motion: guide.twist}
  truth: {use: sim.truth}
  imaging:
    use: ultrasound.imaging
    inputs: {coupling: truth.coupling, in_plane: truth.in_plane}

profiles:
  no-images: null
  hardware:
    truth: null
    imaging: null
