"""Time folders in onnxruntime-genai."""

import json
import statistics
from functools import partial

import onnxruntime_genai as og

from harness.generative.clock import milliseconds
from harness.generative.lineup import Lineup
from harness.report import Row


def time_generation(
    folders: dict[str, str], prompt: list[int], steps: int, threads: int, rounds: int
) -> dict[str, Row]:
    lineup = Lineup(folders)
    models = lineup.each(partial(_load, threads=threads))
    lineup.update(lineup.take_turns(partial(_generate, prompt=prompt, steps=steps), models, rounds))
    return lineup.rows


def _load(folder: str, threads: int) -> og.Model:
    config = og.Config(folder)
    decoder = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": decoder}}))
    return og.Model(config)


def _generate(model: og.Model, prompt: list[int], steps: int) -> dict[str, float]:
    length = len(prompt) + 1 + steps
    settings = og.GeneratorParams(model)
    # The minimum keeps a model from ending its text early.
    settings.set_search_options(do_sample=False, min_length=length, max_length=length)
    generator = og.Generator(model, settings)
    prompt_ms = milliseconds(partial(generator.append_tokens, prompt))
    # The first token is picked from the prompt's logits, with no further run of the model.
    first_ms, *later_ms = (milliseconds(generator.generate_next_token) for _ in range(1 + steps))
    return {"own_prompt_ms": prompt_ms + first_ms, "own_token_ms": statistics.median(later_ms)}
