import json
from functools import partial

import numpy as np
import onnxruntime as ort
import pytest
from fixtures import generative as tiny
from tokenizers import Tokenizer, models

from onnxq.data.batches import Batch
from onnxq.data.config import DataConfig
from onnxq.generation.generator import Generator
from onnxq.generation.graphs import Graphs
from onnxq.generation.greedy import Greedy
from onnxq.generation.program import Generation
from onnxq.generation.prompts import Prompts
from onnxq.generation.settings import Settings
from onnxq.io.spool import Spool
from onnxq.runtime.session import Runtime
from onnxq.targets.opening import open_beside


def opened(folder, **options):
    config = DataConfig.of(**options)
    [chain] = Graphs(folder).chains(config)
    sessions = [Runtime().open(x.model, x.label) for x in chain.models]
    return Generator(chain, sessions), Prompts(config, chain=chain, runtime=Runtime())


def test_cached_steps_give_the_logits_of_one_whole_run(tmp_path):
    generator, _ = opened(tiny.save_language_model(tmp_path))
    tokens = np.random.default_rng(0).integers(tiny.WORDS, size=(1, 9))
    [logits] = generator.run(Batch({"input_ids": tokens}, 1))["logits"]
    np.testing.assert_allclose(logits, tiny.logits_of(tmp_path, tokens[0]), atol=1e-4)


def test_a_continuation_is_greedy_search_without_a_cache(tmp_path):
    generator, _ = opened(tiny.save_language_model(tmp_path))
    tokens = [5, 6, 7]
    for _ in range(6):
        tokens.append(int(tiny.logits_of(tmp_path, tokens)[-1].argmax()))
    written = generator.continuation({"input_ids": np.array([[5, 6, 7, 8, 9]])}, 3, 6)
    assert written.split() == [f"w{token}" for token in tokens[3:]]


def test_merged_and_separate_decoders_write_the_same(tmp_path):
    clips, replies = tiny.save_clips(tmp_path / "clips", 3), []
    for is_merged in (True, False):
        folder = tiny.save_encoder_decoder(tmp_path / str(is_merged), is_merged=is_merged)
        _, prompts = opened(folder, data=clips)
        replies.append([batch.feed["decoder_input_ids"].tolist() for batch in prompts.batches()])
    assert replies[0] == replies[1]
    assert len({str(reply) for reply in replies[0]}) > 1


def test_a_model_that_leaves_the_originals_reply_goes_on_with_its_own(tmp_path):
    folder, clips = tiny.save_encoder_decoder(tmp_path / "m"), tiny.save_clips(tmp_path / "c", 1)
    generator, prompts = opened(folder, data=clips)
    [batch] = prompts.batches()
    own = generator.run(batch)["text"][0]
    other = batch.feed["decoder_input_ids"].copy()
    other[0, 3:] = 77
    misled = generator.run(Batch(batch.feed | {"decoder_input_ids": other}, 1))
    assert own == misled["text"][0] != generator.chain.text_of(other[0])


def test_a_decoder_is_fed_its_encoders_results_on_the_prompt_and_on_cached_steps(tmp_path):
    folder, clips = tiny.save_encoder_decoder(tmp_path / "m"), tiny.save_clips(tmp_path / "c", 1)
    generator, prompts = opened(folder, data=clips)
    [batch], chain = prompts.batches(), generator.chain
    first, *later = (
        x.feed
        for x in Generation(chain, chain.models[1], {}, partial(open_beside, Runtime())).feeds(
            Spool([batch])
        )
    )
    encoder = ort.InferenceSession(folder / "encoder_model.onnx")
    [states] = encoder.run(None, {"input_features": batch.feed["source"]})
    np.testing.assert_allclose(first["encoder_hidden_states"], states, atol=1e-5)
    assert not first["use_cache_branch"] and first["input_ids"].shape == (1, 12)
    assert all(feed["use_cache_branch"] and feed["input_ids"].shape == (1, 1) for feed in later)
    assert [feed["past_key_values.0.decoder.key"].shape[2] for feed in later] == [6, 7, 8]


def test_windows_open_with_the_start_token_and_do_not_overlap(tmp_path):
    text = [tiny.words(25, seed) for seed in range(4)]
    _, prompts = opened(tiny.save_language_model(tmp_path), data=text, max_length=11)
    windows = np.vstack([batch.feed["input_ids"] for batch in prompts.batches(stops=[99])])
    assert (windows[:, 0] == tiny.START).all()
    assert [f"w{token}" for token in windows[:, 1:].flat] == " ".join(text).split()


@pytest.mark.parametrize(("count", "length"), [(5000, 128), (1280, 40), (100, 16)])
def test_only_a_short_text_gets_shorter_windows(tmp_path, count, length):
    text = [tiny.words(20, seed) for seed in range(count // 20)]
    _, prompts = opened(tiny.save_language_model(tmp_path), data=text)
    assert next(prompts.batches(stops=[20])).feed["input_ids"].shape == (1, length)


def test_self_written_text_follows_the_models_own_odds(tmp_path):
    _, prompts = opened(tiny.save_language_model(tmp_path), max_length=32)
    surprises, entropies = [], []
    for batch in prompts.made_up(12):
        [tokens] = batch.feed["input_ids"]
        odds = np.exp(tiny.logits_of(tmp_path, tokens)[1:-1].astype(float))
        odds /= odds.sum(1, keepdims=True)
        surprises += [*-np.log(odds[np.arange(len(odds)), tokens[2:]])]
        entropies += [*-(odds * np.log(odds)).sum(1)]
    assert np.mean(surprises) == pytest.approx(np.mean(entropies), abs=0.3)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [3, 4, 6, 8]),
        ({"language": "en", "task": "translate"}, [2, 5, 6, 8]),
        ({"language": "English"}, [2, 4, 6, 8]),
        ({"forced_decoder_ids": [[1, 2], [2, 5]]}, [2, 5, 6, 8]),
        ({"forced_decoder_ids": [[1, None], [2, 4]]}, [3, 4, 6, 8]),
    ],
)
def test_whisper_opens_with_its_language_and_task(tmp_path, settings, expected):
    names = "endoftext startoftranscript en de transcribe translate notimestamps"
    tokenizer = Tokenizer(models.WordLevel({}))
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names.split()])
    settings |= {"eos_token_id": 0, "suppress_tokens": [10], "begin_suppress_tokens": [9]}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    greedy = Greedy.of_replies(Settings(tmp_path), tokenizer)
    assert greedy.start == 1
    assert [greedy.choose(np.arange(11.0), step) for step in range(5)] == [*expected, 9]
