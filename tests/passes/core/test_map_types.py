import onnx
import pytest
from fixtures.models import parsed

from onnxq.passes.core.map_types import from_proto, map_type_of, to_proto


@pytest.mark.parametrize("kind", ["map(string, float)", "seq(map(int64, float))"])
def test_a_map_survives_a_copy_and_the_way_back(kind):
    text = f"g ({kind} x, float[2] plain) => ({kind} y) {{y = local.Keep(x, plain)}}"
    original, model = parsed(text).graph, from_proto(parsed(text)).clone()
    assert [map_type_of(value) for value in model.graph.inputs] == [original.input[0].type, None]
    written = onnx.load_from_string(to_proto(model).SerializeToString()).graph
    assert (written.input, written.output) == (original.input, original.output)
