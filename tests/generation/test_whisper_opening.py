"""Whisper's first tokens, against those that transformers' generate starts from."""

import json
from itertools import product

import numpy as np
import pytest
from tokenizers import Tokenizer, models

from onnxq import OnnxqError
from onnxq.generation.greedy import Greedy
from onnxq.generation.settings import Settings

NAMES = "endoftext startoftranscript en zh de es translate transcribe notimestamps"
END, START, EN, ZH, DE, ES, TRANSLATE, TRANSCRIBE, PLAIN = range(9)
TOKENS = {"eos_token_id": END, "decoder_start_token_id": START}
ENGLISH_ONLY = {"is_multilingual": False, "no_timestamps_token_id": PLAIN}
MULTILINGUAL = ENGLISH_ONLY | {
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": EN, "<|zh|>": ZH, "<|de|>": DE, "<|es|>": ES},
    "task_to_id": {"translate": TRANSLATE, "transcribe": TRANSCRIBE},
}
OLD = {"forced_decoder_ids": [[1, EN], [2, TRANSLATE], [3, PLAIN]]}


def greedy(folder, generation, config=None):
    tokenizer = Tokenizer(models.WordLevel({}))
    tokenizer.add_special_tokens([f"<|{name}|>" for name in NAMES.split()])
    (folder / "config.json").write_text(json.dumps(TOKENS | (config or {})))
    (folder / "generation_config.json").unlink(missing_ok=True)
    if generation is not None:
        (folder / "generation_config.json").write_text(json.dumps(TOKENS | generation))
    return Greedy.of_replies(Settings(folder), tokenizer)


def opening(search, logits):
    return [search.choose(logits, step) for step in range(len(search.opening))]


@pytest.mark.parametrize(
    ("generation", "config", "expected"),
    [
        (MULTILINGUAL | OLD | {"task": "transcribe"}, {}, [ES, TRANSCRIBE, PLAIN]),
        (MULTILINGUAL | {"language": "German"}, OLD, [DE, TRANSCRIBE, PLAIN]),
        (MULTILINGUAL | {"language": "mandarin", "task": "translate"}, {}, [ZH, TRANSLATE, PLAIN]),
        (MULTILINGUAL, OLD | {"language": "de"}, [EN, TRANSLATE, PLAIN]),
        (MULTILINGUAL, {}, [ES, PLAIN]),
        (ENGLISH_ONLY | {"forced_decoder_ids": [[1, PLAIN]]}, {}, [PLAIN]),
    ],
)
def test_language_or_task_sets_the_old_ids_aside(tmp_path, generation, config, expected):
    assert opening(greedy(tmp_path, generation, config), np.arange(12.0)) == expected


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"task": "summarize"}, "the task 'summarize'"),
        ({"language": "elvish"}, "the language 'elvish'"),
        ({"forced_decoder_ids": [[1, EN], [3, PLAIN]]}, r"the steps \[1, 3\]"),
    ],
)
def test_what_transformers_refuses_is_named(tmp_path, setting, message):
    with pytest.raises(OnnxqError, match=f"generation_config.json.*{message}"):
        greedy(tmp_path, MULTILINGUAL | setting)


def combinations():
    forced = [None, [[1, None], [2, TRANSCRIBE]], OLD["forced_decoder_ids"], [[2, TRANSLATE]]]
    languages = [None, "de", "German", "<|de|>", "castilian", ["zh"]]
    for ids, language, task in product(forced, languages, [None, "transcribe", "translate"]):
        settings = {"forced_decoder_ids": ids, "language": language, "task": task}
        yield MULTILINGUAL | settings, OLD
        if language in (None, "de"):
            yield MULTILINGUAL | settings, {}
            yield MULTILINGUAL, settings
    for ids in ({}, {"forced_decoder_ids": [[1, PLAIN]]}):
        yield ENGLISH_ONLY | ids, {}
        yield ENGLISH_ONLY, ids
    for settings in ({}, {"language": "de"}, {"task": "transcribe"}):
        yield None, OLD | settings
        yield OLD, settings


@pytest.mark.hub
def test_every_combination_starts_as_in_transformers(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sizes = {"vocab_size": 12, "d_model": 12, "num_mel_bins": 4, "max_source_positions": 4}
    sizes |= {f"{x}_{y}": 1 for x in ("encoder", "decoder") for y in ("layers", "ffn_dim")}
    config = sizes | {"pad_token_id": END, "bos_token_id": END, "begin_suppress_tokens": None}
    whisper = transformers.WhisperForConditionalGeneration
    torch.manual_seed(0)
    model = whisper(transformers.WhisperConfig(**config, **TOKENS)).eval()
    model.save_pretrained(tmp_path)
    sound = torch.randn(1, 4, 8)
    logits = model(sound, decoder_input_ids=torch.tensor([[START]])).logits[0, -1].detach().numpy()
    for generation, extra in combinations():
        search = greedy(tmp_path, generation, config | extra | {"model_type": "whisper"})
        written = whisper.from_pretrained(tmp_path).generate(
            sound, max_new_tokens=1, return_dict_in_generate=True
        )
        expected = written["sequences"][0, :-1].tolist()
        assert [search.start, *opening(search, logits)] == expected, (generation, extra)
