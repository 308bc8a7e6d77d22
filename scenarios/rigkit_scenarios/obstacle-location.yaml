# An array measures the wave that moving obstacles scatter, and an analyzer tracks them.
version: 1
rate: 10
duration: 20

components:
  scene: {use: sim.obstacles, radii: [0.3, 0.3]}
  array: {use: sim.array, world: scene, k: 5, points: 25, noise: 0.05}
  locate:
    use: scattering.locate
    radius: 0.3
    count: 2
    inputs: {waves: array.waves}
  score:
    use: scattering.score
    inputs: {found: locate.centres, reliable: locate.reliable, truth: scene.centres}

profiles:
  # Three discs, of which the analyzer has no prior knowledge.
  unknown:
    scene: {radii: [0.2, 0.3, 0.4]}
    locate: {radius: null, count: null}
  # Measured files, in the order of their names: --set array.path=DIRECTORY, and locate.k if they do not give it.
  files:
    duration: null
    scene: null
    score: null
    array: {use: files.waves}
    locate: {radius: null, count: null}
    console: {use: print, inputs: {text: locate.text, label: array.name}}
