"""Far fields of two discs by acoustotreams, which has no build for Python 3.14, so this runs on an older one."""

import pickle
import sys
import time

import acoustotreams
import numpy as np

ORDER = 12

k, angles, far_factor, scenes = map(np.array, pickle.load(sys.stdin.buffer))
start_time = time.process_time()
# The disc's own matrix is made once. The far field is summed here from its scattered coefficients.
medium = acoustotreams.AcousticMaterial()
soft = acoustotreams.AcousticMaterial(0, 0)
disc = acoustotreams.AcousticTMatrixC.cylinder(0, ORDER, float(k), [0.3], [soft, medium])
fields = []
for centres in scenes:
    cluster = acoustotreams.AcousticTMatrixC.cluster(
        [disc, disc], np.pad(centres, ((0, 0), (0, 1)))
    ).interaction.solve()
    m = cluster.basis.m
    positions = (centres @ (1, 1j))[cluster.basis.pidx]
    amplitudes = np.asarray(cluster) @ (1j**m * np.exp(1j * k * positions.real))
    directions = np.exp(1j * angles)[:, None]
    fields.append(
        far_factor * (-1j * directions) ** m * np.exp(-1j * k * (directions * positions.conj()).real) @ amplitudes
    )
pickle.dump((time.process_time() - start_time, np.array(fields).tolist()), sys.stdout.buffer)
