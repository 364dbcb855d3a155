"""Which inputs are recurrent states that come back."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from fixtures.models import parsed

from onnxq.data.state_names import returning_states


def states_of(before, after, shape="N,4", signal="x"):
    model = parsed(
        f"""g (float[N,4] "{signal}", float[{shape}] "{before}")
        => (float[N,4] audio_out, float[{shape}] "{after}") {{
            audio_out = Relu("{signal}")\n "{after}" = Relu("{before}") }}"""
    )
    return returning_states(ir.from_proto(model))


@pytest.mark.parametrize(
    "pair",
    [
        *("state stateN", "h0 hn", "c0 cn", "h_0 h_n", "h hn", "mem_in mem_out", "r1i r1o"),
        *("in_cache0 out_cache0", "cache new_cache", "state.1 state", "prevState nextState"),
        *("initial_h:0 final_h:0", "past_state present_state"),
    ],
)
@pytest.mark.parametrize("signal", ["x", "audio_in"])
def test_names_that_pair_up(pair, signal):
    before, after = pair.split()
    assert states_of(before, after, signal=signal) == {before: after}


@pytest.mark.parametrize(
    "pair", ["h0 cn", "input_2 output_2", "input output", "state_0 state_out_1"]
)
def test_names_that_do_not(pair):
    assert states_of(*pair.split()) == {}


@pytest.mark.parametrize("shape", ["N,2,length,4", "1,2,past_length,4"])
def test_a_cache_that_grows_is_no_state(shape):
    assert states_of("past_key", "present_key", shape) == {}


def test_the_graph_pairs_the_states_of_an_lstm_whatever_their_names():
    model = parsed(
        """g (float[1,N,2] a, float[N,2] b, float[1,N,2] d) => (float[1,N,2] e, float[N,2] f) {
            first = Unsqueeze(b, axes)
            "", last, e = LSTM<hidden_size=2>(a, w, w, "", "", first, d)
            f = Squeeze(last, axes)
        }""",
        w=np.ones((1, 8, 2), np.float32),
        axes=np.array([0]),
    )
    assert returning_states(ir.from_proto(model)) == {"b": "f", "d": "e"}


def test_silero(shared):
    model = onnx.load(shared / "data/third_party_models/silero_vad_16k_op15.onnx")
    assert returning_states(ir.from_proto(model)) == {"state": "stateN"}
