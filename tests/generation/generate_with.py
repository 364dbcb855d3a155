"""Generate greedily with a real runtime, in that runtime's own environment, and print the tokens.

generate_with.py genai|causal|text FOLDER PROMPT
generate_with.py speech FOLDER CLIP...
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np

NEW_TOKENS = 12


def genai(folder, prompt):
    import onnxruntime_genai as og

    model = og.Model(folder)
    tokens, settings = og.Tokenizer(model).encode(prompt), og.GeneratorParams(model)
    settings.set_search_options(do_sample=False, max_length=len(tokens) + NEW_TOKENS)
    generator = og.Generator(model, settings)
    generator.append_tokens(tokens)
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0).tolist()


def causal(folder, prompt):
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(folder)(prompt, return_tensors="pt")
    model = ORTModelForCausalLM.from_pretrained(folder)
    return model.generate(**tokens, do_sample=False, max_new_tokens=NEW_TOKENS)[0].tolist()


def text(folder, prompt):
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(folder)(prompt, return_tensors="pt")
    return ORTModelForSeq2SeqLM.from_pretrained(folder).generate(**tokens)[0].tolist()


def speech(folder, *clips):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    place = {"subfolder": "onnx"} if Path(folder, "onnx").is_dir() else {}
    model = ORTModelForSpeechSeq2Seq.from_pretrained(folder, **place)
    processor, texts = AutoProcessor.from_pretrained(folder), []
    for clip in clips:
        with wave.open(clip) as file:
            sound = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15
        features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features
        texts += processor.batch_decode(model.generate(features), skip_special_tokens=True)
    return [text.strip() for text in texts]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
