import logging

import pytest

pytestmark = pytest.mark.hub


@pytest.mark.parametrize(("steps", "left"), [(12, "30 s"), (102, "5 min"), (1502, "1 h 15 min")])
def test_the_time_left_counts_the_evaluations(steps, left, monkeypatch, caplog):
    from onnxq.finetuning.training import journal
    from onnxq.finetuning.training.objective import Figures

    monkeypatch.setattr(logging.getLogger("onnxq"), "propagate", True)
    caplog.set_level(logging.INFO, "onnxq")
    now, figures = 100, Figures(1.0, None, None)
    monkeypatch.setattr(journal, "time", type("Clock", (), {"monotonic": lambda: now}))
    shown = journal.Journal(steps, [])
    for now in (102, 104):  # noqa: B007
        shown.add_step(figures, 0.1, 16, 2, is_rounded=True)
    now = 106
    shown.add_evaluation(figures, is_best=True)
    assert f"8.0 samples/s, {left} left" in caplog.text
