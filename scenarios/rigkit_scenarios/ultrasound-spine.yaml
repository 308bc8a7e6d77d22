# The paper's volunteer experiment. The approach agent reaches a back, the probe slides until the spine's template
# matches, centres on it, and holds. The template is a simulated one: for a person, crop one from your scanner's frames.
extends: ultrasound-autonomous
duration: 35

components:
  patient: {anatomy: back, heading: 1.5708, spine: [0.025, 1.0]}
  push: null
  shift: null
  success: null
  match:
    use: ultrasound.match
    template: ultrasound-spine/template.png
    inputs: {image: probe.image}
  sweep:
    use: ultrasound.seek
    inputs: {wrench: null, matched: match.matched, offset: match.offset, pose: arm.pose, active: handover.sweep}
  found:
    use: ultrasound.found
    inputs: {centred: sweep.centred, aside: [truth.spine]}
  # The sweep is the search and the hold, and has no time limit.
  handover:
    phases:
      approach:
        follow: [approach, upright]
        next:
          - {to: give_way, when: {felt: {measure: force, above: 4}, coupling: {below: 0.1}}, after: 0.4}
          - {to: sweep, when: {coupled: true}, after: 2.5}
          - {to: sweep, when: {coupling: {above: 0.1}}, after: 5}
      sweep:
        follow: [align]
        add: [0, 0, -10, 0, 0, 0]
        next:
          - {to: lift, when: {felt: {measure: sideways, above: 3}}}
          - {to: lift, when: {tilt: {above: 0.55}}}
          - {to: lift, when: {coupling: {below: 0.1}}, after: 0.25}
      give_way:
        follow: [upright]
        next: [{to: approach, when: {felt: {measure: force, below: 2}}, after: 0.7}]
      lift:
        add: [0, 0, 10, 0, 0, 0]
        next: [{to: give_way, after: 1.2}]
  # The match, not the contact, indicates success.
  metrics: {inputs: {during: match.matched}}
