import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

# The awkward graphs that fall short of the checker's bar, by design.
SHORT = {
    # Their only layers stay float32, for a mask and for an offset.
    "fp16": {"mask_inside_bias", "offset_output"},
    # An integer Conv rounds its result with one scale, which these results suit badly.
    "int8": {"masked_logits_after_conv", "offset_output", "old_softmax", "uneven_outputs"},
    # Samples are not followed into SequenceMap, so only its weight is rounded.
    "fp8": {"sequence_map"},
}


def check(shared, *arguments):
    command = [sys.executable, "-B", shared / "hard_graphs" / "check.py", *arguments]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.mark.parametrize("precision", SHORT)
def test_every_hard_graph_passes(shared, precision):
    done = check(shared, precision)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]


@pytest.mark.parametrize("precision", SHORT)
def test_awkward_graphs_pass(shared, precision):
    done = check(shared, precision, "--cases", "graphs.awkward_graphs")
    assert re.search(rf"^{precision} \d+/\d+$", done.stdout, re.MULTILINE), done.stderr[-2000:]
    failures = re.findall(rf"^{precision} (\w+): (\w+)", done.stdout, re.MULTILINE)
    assert set(failures) <= {(name, "Failure") for name in SHORT[precision]}, done.stdout
