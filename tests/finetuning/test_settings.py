"""The schedule, and the options that are refused before torch is needed."""

import subprocess
import sys
from itertools import chain

import pytest
from fixtures.digits import DIGITS

import onnxq
from onnxq.finetuning.schedule import Phase, Schedule

SCHEDULE = Schedule(
    steps=100,
    round_from=40,
    observe_from=45,
    observe_until=50,
    learn_scales_from=60,
    freeze_bn_from=20,
    batch_size=4,
    batch_factor=3,
    eval_every=30,
)


def test_each_switch_turns_at_its_step():
    assert SCHEDULE.phase(19) == Phase(updates_norms=True)
    assert SCHEDULE.phase(20) == SCHEDULE.phase(44) == SCHEDULE.phase(50) == Phase()
    assert SCHEDULE.phase(45) == SCHEDULE.phase(49) == Phase(observes=True)
    assert SCHEDULE.phase(59) == Phase()
    assert SCHEDULE.phase(60) == Phase(learns_scales=True)
    assert [done for done in range(1, 101) if SCHEDULE.is_evaluated(done)] == [30, 40, 60, 90, 100]


def test_the_batch_and_the_rate_grow_together_and_no_sample_is_skipped():
    positions = [SCHEDULE.positions(step) for step in range(100)]
    assert list(map(len, positions)) == [4] * 40 + [12] * 60
    assert list(chain(*positions)) == list(range(40 * 4 + 60 * 12))
    assert SCHEDULE.rate_share(70) == pytest.approx(3 * SCHEDULE.rate_share(20))
    assert 0 < SCHEDULE.rate_share(99) < 0.01 < SCHEDULE.rate_share(40) < SCHEDULE.rate_share(43)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"precision": None}, "needs --precision"),
        ({"precision": "fp16"}, "not 'fp16'"),
        ({"data": None}, "needs --data"),
        ({"steps": 0}, "--steps is a whole number from 1"),
        ({"lr": float("nan")}, "--lr is a number above 0"),
        ({"label_smoothing": 1}, "--label-smoothing is a number from 0"),
        ({"objective": "distil"}, "Did you mean 'distill'"),
        ({"objective": "distill", "label_smoothing": 0.1}, "needs labels"),
        ({"steps": 10, "round_from": 10}, "none of the 10 steps"),
        ({"precision": "fp32", "batch_factor": 2}, "--batch-factor is about rounding"),
        ({"round_from": 9, "observe_until": 5}, "from step 9 until 5"),
        ({"resume": True}, "needs --checkpoints"),
        ({"checkpoints": "s3://key:secret@bucket/run"}, "not the URL s3://bucket/run"),
    ],
)
def test_bad_options_are_refused(keywords, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.finetune(DIGITS, **{"precision": "int8", "data": "absent.npz"} | keywords)


def test_without_torch_the_command_says_what_to_install(tmp_path):
    script = "import sys; sys.modules['torch'] = None; from onnxq.cli.main import main; main()"
    flags = ["finetune", DIGITS, "-o", "out.onnx", "--precision", "int8", "--data", "data.npz"]
    done = subprocess.run(
        [sys.executable, "-c", script, *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert 'pip install ".[torch]"' in done.stderr
    assert not list(tmp_path.iterdir())


def test_keys_of_the_config_that_it_cannot_honour_are_named(tmp_path, onnxq_cli):
    (tmp_path / "onnxq.toml").write_text('precision = "int8"\nmin_sqnr = 30\neval_data = "a.npz"')
    done = onnxq_cli("finetune", DIGITS, "-o", "out.onnx", status=2)
    assert "ignores these keys of onnxq.toml: min_sqnr." in done.stderr
