"""Run folders in onnxruntime-genai, in its own environment, and save the logits of each step.

steps_in_genai.py FOLDER...
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime_genai as og

PAD, STEPS = 0, 5
WORDS = np.random.default_rng(0).integers(3, 90, 150).tolist()
# Each is a batch of prompts, and then any that are added to the same generator.
CASES = {
    "one_token": [[WORDS[:1]]],
    "long": [[WORDS]],
    "second_prompt": [[WORDS[:6]], [WORDS[6:11]]],
    "pad_token_inside": [[[*WORDS[:3], PAD, *WORDS[3:6]]]],
    "left_padding": [[[PAD] * 4 + WORDS[:5], WORDS[5:14], [PAD] * 8 + WORDS[14:15]]],
    "right_padding": [[WORDS[:5] + [PAD] * 4, WORDS[5:14]]],
}


def steps(model, turns):
    settings = og.GeneratorParams(model)
    settings.set_search_options(batch_size=len(turns[0]), min_length=180, max_length=180)
    generator = og.Generator(model, settings)
    for prompts in turns:
        generator.append_tokens(np.array(prompts, np.int32))
        yield generator.get_logits().copy()
        for _ in range(STEPS):
            generator.generate_next_token()
            yield generator.get_logits().copy()


for folder in sys.argv[1:]:
    loaded = og.Model(folder)
    logits = {name: np.concatenate([*steps(loaded, turns)], 1) for name, turns in CASES.items()}
    np.savez(Path(f"{folder}.npz"), **logits)
