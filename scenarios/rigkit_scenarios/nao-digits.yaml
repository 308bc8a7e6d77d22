# A NAO searches for a card of handwritten digits, turns to it, says it once, and waits for the next.
version: 1
rate: 20

components:
  room: {use: sim.room, cards: 5}
  nao:
    use: sim.nao
    rate: 10
    inputs: {head: look.head, say: announce.speech}
  digits:
    use: digits
    model: cnn
    inputs: {image: nao.image}
  look:
    use: digits.look
    inputs: {extent: digits.extent, text: digits.text, head: nao.head}
  announce:
    use: digits.announce
    inputs: {text: [look.text, digits.text]}
  console:
    use: print
    inputs: {text: announce.text}
  score:
    use: digits.score
    inputs: {text: digits.text, card: [room.card], heard: [room.heard]}

profiles:
  # Test it with --emulate. On a robot it runs until Ctrl-C.
  hardware:
    room: null
    nao: {use: nao, host: "${NAO_HOST}", max_age: 2}
  # Any USB camera. Choose another with --set camera.device=1.
  webcam:
    room: null
    nao: null
    look: null
    camera: {use: usb_camera, device: 0, rate: 10, max_age: 2}
    digits: {inputs: {image: camera.image}}
  # Every image in a directory. Select it with --set pictures.folder=DIR.
  folder:
    room: null
    nao: null
    look: null
    announce: null
    pictures: {use: files.pictures}
    digits: {inputs: {image: pictures.image}}
    console: {inputs: {text: digits.text, label: pictures.name}}
