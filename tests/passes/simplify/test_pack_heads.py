import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.simplify.pack_heads import PackHeads

SWAP = "Transpose<perm=[0,2,1,3]>"
ROTATE = "RotaryEmbedding({}, cos, sin)"
NORM = "RMSNormalization({}, gain)"


def attention(*steps, outputs="y", joined=(2, 3, 32)):
    """The query goes through `steps` after its heads are split."""
    chain = " ".join(f"q{n + 1} = {step.format(f'q{n}')}" for n, step in enumerate(steps))
    text = f"""(float[2,3,32] q, float[2,3,16] k, float[2,3,16] v, float[2,3,4] cos,
        float[2,3,4] sin) => ({outputs}) {{
        qs = Reshape(q, split)  q0 = {SWAP}(qs)  {chain}
        ks = Reshape(k, split)  keys = {SWAP}(ks)  vs = Reshape(v, split)  values = {SWAP}(vs)
        mixed = Attention(q{len(steps)}, keys, values)
        back = {SWAP}(mixed)  y = Reshape(back, joined) }}"""
    return build(text, opset=23, split=[2, 3, -1, 8], joined=list(joined), gain=(8,))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ((), "Attention"),
        ((ROTATE,), "RotaryEmbedding Attention"),
        ((NORM, ROTATE), "Reshape RMSNormalization Reshape RotaryEmbedding Attention"),
    ],
)
def test_no_transpose_is_left(steps, expected):
    check(PackHeads(), attention(*steps), expected)


@pytest.mark.parametrize(
    "model",
    [
        attention("Neg({})"),
        attention(ROTATE, NORM),
        attention(outputs="y, keys"),
        attention(joined=(2, 12, 8)),
    ],
    ids=["another operator", "a norm after the rotation", "keys that are cached", "another shape"],
)
def test_leaves_an_attention_that_needs_a_transpose(model):
    check_untouched(PackHeads(), model)
