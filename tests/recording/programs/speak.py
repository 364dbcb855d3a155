"""speak.py VOICE LINES OUTPUT: speak each line with Piper, and save the clips as an .npz."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
from piper import PiperVoice

ort.set_seed(0)
voice = PiperVoice.load(sys.argv[1])
lines = Path(sys.argv[2]).read_text("utf-8").splitlines()
clips = [np.concatenate([part.audio_float_array for part in voice.synthesize(x)]) for x in lines]
np.savez(sys.argv[3], *clips)
