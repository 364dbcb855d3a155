import os

import pytest


@pytest.fixture
def completed(onnxq_cli):
    def complete(line):
        words = line.split(" ")
        variables = {"COMP_WORDS": line, "COMP_CWORD": str(len(words) - 1)}
        done = onnxq_cli(env=os.environ | variables | {"_ONNXQ_COMPLETE": "bash_complete"})
        return done.stdout.split()

    return complete


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("onnxq ba", ["plain,batch"]),
        ("onnxq batch --dr", ["plain,--dry-run"]),
        ("onnxq batch jo", ["file,jo"]),
        ("onnxq convert --precision int8", ["plain,int8", "plain,int8_weight"]),
        ("onnxq inspect --target t", ["plain,tensorrt"]),
        ("onnxq finetune --precision int4", ["plain,int4_weight"]),
    ],
)
def test_offers(completed, line, offers):
    assert completed(line) == offers


def test_a_broken_config_does_not_disturb_it(completed, tmp_path):
    (tmp_path / "onnxq.toml").write_text("precision =")
    assert completed("onnxq convert --loss k") == ["plain,kld"]
