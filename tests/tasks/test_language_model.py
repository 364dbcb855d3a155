import numpy as np
import onnx
import pytest
from fixtures import generative as tiny
from fixtures.models import parsed, random_weight
from scipy.special import log_softmax, rel_entr, softmax

import onnxq


def noisy(amount):
    def edit(weights):
        weights["wd1"] += np.random.default_rng(1).normal(size=weights["wd1"].shape) * amount

    return edit


@pytest.mark.parametrize(("amount", "verdict"), [(0, "good"), (0.06, "degraded"), (1, "broken")])
def test_the_figures_match_a_reference(tmp_path, amount, verdict):
    first = tiny.save_language_model(tmp_path / "a")
    second = tiny.save_language_model(tmp_path / "b", edit=noisy(amount))
    rows = np.random.default_rng(2).integers(2, tiny.WORDS, (10, 15))
    text = [" ".join(f"w{token}" for token in row) for row in rows]
    result = onnxq.eval(first, second, data=text, max_length=16).models[1]

    windows = np.insert(rows, 0, tiny.START, axis=1)
    p, q = (np.array([tiny.logits_of(x, row) for row in windows], float) for x in (first, second))
    surprise = -np.take_along_axis(log_softmax(q, 2)[:, :-1], rows[..., None], 2).mean()
    assert (result.task, result.verdict) == ("language-model", verdict)
    assert result.kl == pytest.approx(
        rel_entr(softmax(p, 2), softmax(q, 2)).sum(2).mean(), abs=1e-4
    )
    assert result.agreement == pytest.approx(100 * np.mean(p.argmax(2) == q.argmax(2)))
    assert result.perplexity == pytest.approx(np.exp(surprise), rel=1e-4)
    assert result.prompt_tokens_per_second > 0 < result.decode_tokens_per_second
    assert len(result.texts) == 3 * bool(amount)
    assert all(x["original"].split()[0] != x["converted"].split()[0] for x in result.texts)


def test_a_model_that_gives_nan_is_broken_and_its_json_is_finite(tmp_path, onnxq_cli):
    tiny.save_language_model(tmp_path / "a")
    tiny.save_language_model(tmp_path / "b", edit=noisy(np.nan))
    done = onnxq_cli("eval", "a", "b", "--data", tiny.save_text(tmp_path / "t.txt"), "--json")
    assert '"verdict": "broken"' in done.stdout


def test_a_cache_that_is_fed_as_arrays_is_not_scored(tmp_path):
    model = onnx.load(tiny.save_language_model(tmp_path) / "model.onnx")
    empty = {x.name: np.zeros((1, tiny.HEADS, 0, 16), np.float32) for x in model.graph.input}
    tokens = np.random.default_rng(0).integers(tiny.WORDS, size=(12, 1, 8))
    result = onnxq.compare(model, model, data=[empty | {"input_ids": row} for row in tokens])
    assert (result.task, [*result.outputs]) == ("language-model", ["logits"])


@pytest.mark.parametrize(("shift", "task"), [(1, "language-model"), (0, "token-classification")])
def test_a_masked_model_is_told_by_repeating_its_input(shift, task):
    table = random_weight(shape=(300, 64))
    model = parsed(
        """g (int64[N,T] input_ids) => (float[N,T,300] logits) {
            x = Gather(table, input_ids) logits = MatMul(x, head)
        }""",
        table=table,
        head=np.roll(table, shift, 0).T.copy(),
    )
    data = np.random.default_rng(0).integers(300, size=(12, 8))
    assert onnxq.eval(model, data=data).models[0].task == task
