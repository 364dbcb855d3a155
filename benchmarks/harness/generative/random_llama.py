"""A Llama-shaped decoder of any size, with random weights, in Optimum's layout and names."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from harness.generative.workspace import GRAPH
from harness.scoring import Array

_HEAD_SIZE, _HEADS_PER_GROUP = 64, 4
WIDTH_STEP = _HEAD_SIZE * _HEADS_PER_GROUP
_DATA = f"{GRAPH}_data"
_POSITIONS = 2048
_SPREAD = 0.02
_KINDS = ("key", "value")


@dataclass(frozen=True)
class Shape:
    depth: int
    width: int

    def settings(self) -> dict[str, Any]:
        return {
            "num_hidden_layers": self.depth,
            "hidden_size": self.width,
            "intermediate_size": self.width * 11 // 4,
            "head_dim": _HEAD_SIZE,
            "num_attention_heads": self.width // _HEAD_SIZE,
            "num_key_value_heads": self.width // WIDTH_STEP,
            "max_position_embeddings": _POSITIONS,
            "initializer_range": _SPREAD,
            "tie_word_embeddings": True,
            "torch_dtype": "float32",
        }


def write(folder: Path, template: Path, shape: Shape) -> None:
    """Write the model, with the tokenizer and the other settings of the Llama in `template`."""
    shutil.copytree(template, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    path = folder / "config.json"
    config = json.loads(path.read_text(encoding="utf-8")) | shape.settings()
    path.write_text(json.dumps(config, indent=2), encoding="utf-8")
    with (folder / _DATA).open("wb") as data:
        graph = _Writer(config, data).graph()
    opsets = [helper.make_opsetid("", 23)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=11), folder / GRAPH)


class _Writer:
    """Each weight goes to `data` as it is drawn, so that only one is ever in memory."""

    def __init__(self, config: dict[str, Any], data: BinaryIO) -> None:
        self._config, self._data = config, data
        self._width: int = config["hidden_size"]
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._tensors: list[TensorProto] = []

    def graph(self) -> onnx.GraphProto:
        table = self._weight("model.embed_tokens", self._config["vocab_size"], self._width)
        hidden = self._node("Gather", "model.embed_tokens", table, "input_ids")
        mask, rotation = self._mask(), self._rotation()
        for i in range(self._config["num_hidden_layers"]):
            layer = f"model.layers.{i}"
            normed = self._norm(f"{layer}.input_layernorm", hidden)
            attended = self._attention(i, normed, mask, rotation)
            hidden = self._node("Add", f"{layer}/Add", hidden, attended)
            normed = self._norm(f"{layer}.post_attention_layernorm", hidden)
            hidden = self._node("Add", f"{layer}/Add_1", hidden, self._mlp(f"{layer}.mlp", normed))
        head = self._node("Transpose", "lm_head/Transpose", table, perm=[1, 0])
        self._node("MatMul", "logits", self._norm("model.norm", hidden), head)
        return helper.make_graph(self._nodes, "llama", *self._interface(), self._tensors)

    def _interface(self) -> tuple[list[onnx.ValueInfoProto], list[onnx.ValueInfoProto]]:
        def value(name: str, kind: int, *shape: int | str) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, kind, ["batch_size", *shape])

        def cache(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
            shape = self._config["num_key_value_heads"], length, _HEAD_SIZE
            return [
                value(f"{prefix}.{i}.{kind}", TensorProto.FLOAT, *shape)
                for i in range(self._config["num_hidden_layers"])
                for kind in _KINDS
            ]

        new, past, total = (f"{which}sequence_length" for which in ("", "past_", "total_"))
        lengths = {"input_ids": new, "attention_mask": total, "position_ids": new}
        inputs = [value(name, TensorProto.INT64, length) for name, length in lengths.items()]
        logits = value("logits", TensorProto.FLOAT, new, self._config["vocab_size"])
        return [*inputs, *cache("past_key_values", past)], [logits, *cache("present", total)]

    def _mask(self) -> str:
        """Let each new token see the tokens up to itself that are not padding."""
        one, column = self._constant("one", 1), self._constant("column", [1])
        past, total = (
            self._node("Squeeze", f"mask/{name}", self._node("Shape", f"{name}/Shape", name, **cut))
            for name, cut in {
                "past_key_values.0.key": {"start": 2, "end": 3},
                "attention_mask": {"start": 1},
            }.items()
        )
        keys = self._node("Range", "mask/keys", self._constant("zero", 0), total, one)
        queries = self._node("Range", "mask/queries", past, total, one)
        queries = self._node("Unsqueeze", "mask/rows", queries, column)
        causal = self._node("LessOrEqual", "mask/causal", keys, queries)
        real = self._node("Cast", "mask/Cast", "attention_mask", to=TensorProto.BOOL)
        real = self._node("Unsqueeze", "mask/real", real, self._constant("middle", [1, 2]))
        return self._node("And", "mask", causal, real)

    def _rotation(self) -> tuple[str, str, str]:
        rates = self._config["rope_theta"] ** (-np.arange(0, _HEAD_SIZE, 2) / _HEAD_SIZE)
        angles = np.outer(np.arange(_POSITIONS), rates).astype(np.float32)
        cos, sin = self._constant("cos", np.cos(angles)), self._constant("sin", np.sin(angles))
        return cos, sin, "position_ids"

    def _attention(self, layer: int, hidden: str, mask: str, rotation: tuple[str, ...]) -> str:
        scope = f"model.layers.{layer}.self_attn"
        heads, groups = self._config["num_attention_heads"], self._config["num_key_value_heads"]

        def project(name: str, count: int) -> str:
            return self._linear(f"{scope}.{name}_proj", hidden, self._width, count * _HEAD_SIZE)

        query, key = (
            self._node(
                "RotaryEmbedding", f"{scope}/{name}", project(name, n), *rotation, num_heads=n
            )
            for name, n in (("q", heads), ("k", groups))
        )
        past = [f"past_key_values.{layer}.{kind}" for kind in _KINDS]
        inputs = [query, key, project("v", groups), mask, *past]
        attended = self._node(
            "Attention", f"{scope}/Attention", *inputs, q_num_heads=heads, kv_num_heads=groups
        )
        self._nodes[-1].output.extend(f"present.{layer}.{kind}" for kind in _KINDS)
        return self._linear(f"{scope}.o_proj", attended, self._width, self._width)

    def _mlp(self, scope: str, hidden: str) -> str:
        inner = self._config["intermediate_size"]
        gate = self._linear(f"{scope}.gate_proj", hidden, self._width, inner)
        up = self._linear(f"{scope}.up_proj", hidden, self._width, inner)
        silu = self._node("Mul", f"{scope}/Mul", gate, self._node("Sigmoid", f"{scope}/act", gate))
        gated = self._node("Mul", f"{scope}/Mul_1", silu, up)
        return self._linear(f"{scope}.down_proj", gated, inner, self._width)

    def _norm(self, name: str, hidden: str) -> str:
        scale = self._constant(f"{name}.weight", np.ones(self._width, np.float32))
        epsilon = self._config["rms_norm_eps"]
        return self._node("RMSNormalization", name, hidden, scale, epsilon=epsilon)

    def _linear(self, name: str, hidden: str, *shape: int) -> str:
        return self._node("MatMul", name, hidden, self._weight(name, *shape))

    def _node(self, operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _constant(self, name: str, values: Array | list[int] | int) -> str:
        self._tensors.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def _weight(self, layer: str, *shape: int) -> str:
        values = self._random.standard_normal(shape, np.float32)
        values *= _SPREAD
        tensor = TensorProto(name=f"{layer}.weight", data_type=TensorProto.FLOAT, dims=shape)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": _DATA, "offset": self._data.tell(), "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._data.write(values.data)
        self._tensors.append(tensor)
        return tensor.name
