#!/usr/bin/env python3
"""Writes tests/data/designs.npy: seeded filter designs from SciPy, a row for each section after its design's number."""

import itertools

import numpy as np
from scipy import signal

RATE = 48_000
FAMILIES = ["butter", "cheby1", "cheby2", "ellip", "bessel"]
# The sections and the edges that are hardest for f32. Random ones follow.
ONE_EDGE = [(10, [20.0]), (10, [23_950.0]), (2, [23_990.0])]
TWO_EDGES = [(10, [20.0, 23_900.0]), (10, [100.0, 10_000.0]), (10, [20.0, 30.0]), (6, [23_800.0, 23_950.0])]

random = np.random.default_rng(1)
rows: list[list[float]] = []
designs = itertools.count()
for family, kind in itertools.product(FAMILIES, ["lowpass", "highpass", "bandpass", "bandstop"]):
    edge_count = 2 if kind.startswith("band") else 1
    drawn = [
        (int(random.integers(1, 11)), sorted(np.exp(random.uniform(np.log(20), np.log(23_900), edge_count))))
        for _ in range(5)
    ]
    for sections, edges in (ONE_EDGE if edge_count == 1 else TWO_EDGES) + drawn:
        order, number = 2 * sections // edge_count, next(designs)
        sos = signal.iirfilter(order, np.squeeze(edges), 1, 80, kind, ftype=family, output="sos", fs=RATE)
        rows += [[number, *section] for section in sos]
np.save("tests/data/designs.npy", np.array(rows))
