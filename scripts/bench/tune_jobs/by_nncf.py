#!/usr/bin/env python3
"""The peer: NNCF's quantization under an accuracy limit. Needs `pip install nncf`.

Usage: by_nncf.py DIR/NAME cosine|top1 LIMIT      (a job from build.py)
Writes DIR/NAME.nncf.onnx, for by_hand.py to judge, and prints how long that took.
"""

import os
import sys
import time

os.environ.update(CI="true", NNCF_CI="1")  # No telemetry.

import nncf
import numpy as np
import onnx
from by_hand import answers, samples, session

stem, metric, limit = sys.argv[1], sys.argv[2], float(sys.argv[3])
given = samples(f"{stem}.given.npz")
original = dict(zip(map(id, given), answers(session(f"{stem}.onnx"), given), strict=True))


def score(model, feeds):
    feeds = list(feeds)
    got, want = (
        answers(session(model.SerializeToString()), feeds),
        np.array([original[id(f)] for f in feeds]),
    )
    if metric == "top1":
        return float((got.argmax(1) == want.argmax(1)).mean())
    return float(
        ((got * want).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(want, axis=1)).mean()
    )


wall, processor = time.perf_counter(), time.process_time()
tuned = nncf.quantize_with_accuracy_control(
    onnx.version_converter.convert_version(onnx.load(f"{stem}.onnx"), 17),
    nncf.Dataset(given[:100]),
    nncf.Dataset(given[100:]),
    score,
    max_drop=1 - limit,
    subset_size=100,
    model_type=nncf.ModelType.TRANSFORMER if "input_ids" in given[0] else None,
)
onnx.save(tuned, f"{stem}.nncf.onnx")
print(
    f"{time.perf_counter() - wall:.0f} s, {time.process_time() - processor:.0f} s of processor time"
)
