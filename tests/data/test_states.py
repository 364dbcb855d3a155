"""Which inputs are recurrent states that come back."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from fixtures.models import parsed

from onnxq.data.states import returning_states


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


def found(text, signals=(), **weights):
    """Each of `w` and `u` is a layer's weight, and the numbers are for Slice."""
    square = np.ones((4, 4), np.float32)
    numbers = {f"n{x}": np.array([x]) for x in range(9)}
    model = parsed(text, w=square, u=square, half=np.float32(0.5), **numbers, **weights)
    return returning_states(ir.from_proto(model), signals)


@pytest.mark.parametrize("seed", range(6))
def test_caches_of_one_shape_are_paired_in_any_order_and_against_their_names(seed):
    rng = np.random.default_rng(seed)
    pairs = {f"cache_in_{a}": f"cache_out_{b}" for a, b in enumerate(rng.permutation(5))}
    body = "".join(
        f"""j{n} = Concat<axis=0>({state}, x{n})  {after} = Slice(j{n}, n4, n8)
            k{n} = Slice(j{n}, n2, n6)  m{n} = MatMul(k{n}, w)  x{n + 1} = Add(x{n}, m{n})\n"""
        for n, (state, after) in enumerate(pairs.items())
    )
    inputs, outputs = (
        ", ".join(f"float[4,4] {name}" for name in rng.permutation(names))
        for names in (["x0", *pairs], ["x5", *pairs.values()])
    )
    assert found(f"g ({inputs}) => ({outputs}) {{ {body} }}") == pairs


CELL = """p = MatMul(x, w)  q = MatMul(a, u)  z = Add(p, q)  gate = Sigmoid(z)  new = Tanh(z)"""
TWO = "g (float[1,4] x, float[1,4] a) => (float[1,4] y, float[1,4] r)"
GRAPHS = {
    "LSTM cell": (
        f"""g (float[1,4] x, float[1,4] b, float[1,4] a) => (float[1,4] r, float[1,4] s) {{ {CELL}
        kept = Mul(gate, b)  s = Add(kept, new)  t = Tanh(s)  r = Mul(gate, t) }}""",
        {"a": "r", "b": "s"},
    ),
    "GRU cell": (
        f"""g (float[1,4] x, float[1,4] a) => (float[1,4] r) {{ {CELL}
        kept = Mul(gate, a)  r = Add(kept, new) }}""",
        {"a": "r"},
    ),
    "overlap-add": (
        f"""{TWO} {{ f = MatMul(x, wide)  head = Slice(f, n0, n4, n1)  r = Slice(f, n4, n8, n1)
        y = Add(a, head) }}""",
        {"a": "r"},
    ),
    "token shift": (
        f"{TWO} {{ r = MatMul(x, w)  old = Mul(a, half)  mix = Add(r, old)  y = MatMul(mix, u) }}",
        {"a": "r"},
    ),
    "running mean": (
        """g (float[3,4] x, float[1,4] a) => (float[3,4] y, float[1,4] r) { m = ReduceMean(x, n0)
        s = Add(a, m)  r = Mul(s, half)  d = Sub(x, r)  y = MatMul(d, w) }""",
        {"a": "r"},
    ),
    "a counter, and a length": (
        """g (float[1,4] x, int64[1] n, int64[1] a) => (float[1,4] y, int64[1] m, int64[1] r) {
        y = MatMul(x, w)  m = Div(n, n2)  r = Add(a, n4) }""",
        {"a": "r"},
    ),
    "under If": (
        """g (float[1,4] x, float[1,4] a, bool c) => (float[1,4] y, float[1,4] r) { p = MatMul(x, w)
        r = If(c) <then_branch = t () => (float[1,4] s) { s = Add(a, p) },
                   else_branch = e () => (float[1,4] d) { d = Sub(a, p) }>
        y = MatMul(r, u) }""",
        {"a": "r"},
    ),
    "undeclared shapes": (
        """g (float[1,4] x, float[3,4] a) => (float[] y, float[] r) { y = Concat<axis=0>(a, x)
        r = Slice(y, n1, n4) }""",
        {"a": "r"},
    ),
    "denoiser": (
        f"""{TWO} {{ {CELL}  r = Mul(gate, a)  m = MatMul(r, w)  y = Mul(x, m) }}""",
        {"a": "r"},
    ),
    "denoiser with a strength": (
        """g (float[1,4] x, float[1] s) => (float[1,4] y) { p = MatMul(x, w)  q = Mul(p, s)
        y = Sub(x, q) }""",
        {},
    ),
    "inpainting": (
        """g (float[1,4] x, float[1,4] m) => (float[1,4] y) { k = Mul(x, m)  p = MatMul(k, w)
        y = Add(k, p) }""",
        {},
    ),
    "diffusion step": (
        """g (float[1,4] x, float[2,4] text) => (float[1,4] y) { c = ReduceMean(text, n0)
        s = Add(x, c)  p = MatMul(s, w)  t = Tanh(p)  y = Sub(x, t) }""",
        {},
    ),
}


@pytest.mark.parametrize("kind", GRAPHS)
def test_the_data_flow_shows_the_states_and_no_others(kind):
    text, states = GRAPHS[kind]
    assert found(text, wide=np.ones((4, 8), np.float32)) == states


def test_an_input_that_varies_leaves_its_output_to_another():
    text = f"{TWO} {{ old = Mul(a, half)  r = Add(x, old)  y = MatMul(r, w) }}"
    assert found(text, signals=["x"]) == {"a": "r"}


def test_silero(shared):
    model = onnx.load(shared / "data/third_party_models/silero_vad_16k_op15.onnx")
    assert returning_states(ir.from_proto(model)) == {"state": "stateN"}
