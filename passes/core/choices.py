"""The words that users choose from. Light enough for `--help` to import."""

PRECISIONS = ("fp32", "fp16", "bf16", "fp8", "fp8_weight", "int8", "int8_weight", "int4_weight")
TRAINED_PRECISIONS = ("int8", "fp8", "int4_weight", "int8_weight", "fp8_weight", "fp32")
OBJECTIVES = ("distill", "cross_entropy")
LOSSES = ("mse", "mae", "snr", "kld", "cos_dist", "gptq")
FALLBACKS = ("fp16", "fp32")
TARGETS = ("cpu", "tensorrt", "openvino")
ACTIVATIONS = ("auto", "static", "dynamic")
# The options that only some precisions take.
PRECISIONS_TAKING = {
    "fp8_params": ("fp8", "fp8_weight"),
    "activations": ("int8",),
    "reduce_range": ("int8",),
    "block_size": ("int4_weight",),
    "keep_fp16": ("fp8", "fp8_weight", "int8", "int8_weight", "int4_weight"),
}
RECORD_KEY = "onnxq.conversion"
"""The entry in a model's metadata that marks it as converted."""

# The optional steps of a conversion, each with what it does.
STEPS = {
    "equalization": "even out channel ranges between layers, inside their weights",
    "smoothing": "even out channel ranges with an extra Mul, where no weight can",
    "centering": "take large means off a product's input, and add them back in its bias",
    "padding_mask": "leave padded tokens out of the statistics",
    "range_search": "choose each activation's range by the loss, rather than by its extremes",
    "gptq": "round weights so as to keep each layer's output",
    "bias_correction": "cancel the mean error of rounded weights in the bias",
    "embeddings": "store large embedding tables as int8",
    "bias_shaping": "write biases so that matrix products fuse into integer kernels",
}


def as_word(typed: str) -> str:
    """Return a choice or a key in the one spelling that onnxq uses."""
    return typed.strip().lower().replace("-", "_")
