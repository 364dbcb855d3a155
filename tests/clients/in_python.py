"""Load a folder with no options, in the environment of Optimum and sentence-transformers.

Takes the folder and a request as JSON, and prints the client's inputs and its answer.
"""

import json
import sys

import numpy as np
import transformers
from optimum import onnxruntime as optimum


def is_converted(*sessions):
    return all("onnxq.conversion" in x.get_modelmeta().custom_metadata_map for x in sessions)


def with_sentence_transformers(folder, name, texts):
    import sentence_transformers

    client = getattr(sentence_transformers, name)
    model = client(folder, backend="onnx")
    session = model[0].auto_model.session
    answer = model.predict(texts) if name == "CrossEncoder" else model.encode(texts)
    return {"answer": answer.tolist(), "is_converted": is_converted(session)}


def with_optimum(folder, head, texts=None, image=None, sound=None):
    inputs = {}
    if texts:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        inputs |= tokenizer(texts, padding=True, return_tensors="pt")
    if image:
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
        picture = transformers.image_utils.load_image(image)
        inputs["pixel_values"] = processor(picture, return_tensors="pt").pixel_values
    if sound:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
        inputs |= extractor(np.fromfile(sound, "f4"), sampling_rate=16000, return_tensors="pt")
    model = getattr(optimum, f"ORTModelFor{head}").from_pretrained(folder)
    if hasattr(model, "generate"):
        outputs = {"tokens": model.generate(**inputs, max_new_tokens=6)}
    else:
        outputs = model(**inputs)
    parts = [model.encoder, model.decoder] if hasattr(model, "encoder") else [model]
    return {
        "inputs": {name: x.tolist() for name, x in inputs.items()},
        "outputs": {name: x.tolist() for name, x in outputs.items()},
        "is_converted": is_converted(*(part.session for part in parts)),
    }


if __name__ == "__main__":
    request = json.loads(sys.argv[2])
    client = with_optimum if "head" in request else with_sentence_transformers
    print(json.dumps(client(sys.argv[1], **request)))
