import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.simplify.fuse_kv_cache import FuseKvCache


def cached(attributes="", result="Identity(mixed)"):
    text = f"""(float[2,4,3,8] q, float[2,2,3,8] k, float[2,2,3,8] v, float[2,2,5,8] past_k,
        float[2,2,5,8] past_v, float[2,1,3,8] mask) => (y, keys, values) {{
        keys = Concat<axis=-2>(past_k, k)  values = Concat<axis=2>(past_v, v)
        mixed = Attention{attributes}(q, keys, values, mask)  y = {result} }}"""
    return build(text, opset=23)


def test_the_attention_gives_the_cache():
    model = cached()
    check(FuseKvCache(), model, "Attention Identity")
    assert [value.name for value in model.graph[0].outputs] == ["mixed", "keys", "values"]


@pytest.mark.parametrize(
    "case", [{"attributes": "<is_causal=1>"}, {"result": "Neg(keys)"}], ids=str
)
def test_leaves_a_causal_attention_and_a_cache_with_another_reader(case):
    check_untouched(FuseKvCache(), cached(**case))
