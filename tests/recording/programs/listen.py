"""listen.py MODEL SOUND OUTPUT: save Silero's probability of speech for each 32 ms of an .npy."""

import sys

import numpy as np
import onnxruntime as ort

CONTEXT, CHUNK = 64, 512

options = ort.SessionOptions()
options.intra_op_num_threads = 1
session, sound = ort.InferenceSession(sys.argv[1], options), np.load(sys.argv[2])
state, rate, found = np.zeros((2, 1, 128), np.float32), np.array(16000), []
for start in range(CONTEXT, len(sound) - CHUNK, CHUNK):
    chunk = sound[None, start - CONTEXT : start + CHUNK]
    speech, state = session.run(None, {"input": chunk, "state": state, "sr": rate})
    found.append(speech.item())
np.save(sys.argv[3], found)
