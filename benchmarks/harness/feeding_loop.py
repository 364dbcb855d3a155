"""feeding_loop.py MODEL CALLS DISTINCT: run a model on one thread, and sum its answers."""

import sys

import numpy as np
import onnxruntime as ort

calls, distinct = map(int, sys.argv[2:])
options = ort.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 3
session = ort.InferenceSession(sys.argv[1], options)
signal, *others = session.get_inputs()
shape = [1, 576] if others else signal.shape
size = int(np.prod(shape))
noise = np.random.default_rng(0).random(size + distinct, np.float32)
feed = {"state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)} if others else {}
total = 0.0
for call in range(calls):
    feed[signal.name] = noise[call % distinct :][:size].reshape(shape)
    outputs = session.run(None, feed)
    total += float(outputs[0].flat[0])
    if others:  # Silero's.
        feed["state"] = outputs[1]
print(total)
