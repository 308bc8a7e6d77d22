# Finds, outlines and measures liver lesions in CT. By default the scan is a generated abdomen with synthetic cysts.
version: 1
rate: 10

components:
  scans: {use: sim.ct, cysts: 3}
  lesions:
    use: ct.lesions
    inputs: {slice: scans.slice, place: scans.place}
  console:
    use: print
    inputs: {text: lesions.text}
  score:
    use: ct.score
    inputs: {lesions: lesions.lesions, cysts: scans.cysts}

profiles:
  # Your own DICOM, NIfTI or image files. Select them with --set scans.path=DIRECTORY.
  files:
    scans: {use: files.ct}
    score: null
