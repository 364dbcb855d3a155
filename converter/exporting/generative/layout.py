"""The names of files, tensors and axes in Optimum's layout."""

MODEL_FILE = "model.onnx"
ENCODER_FILE = "encoder_model.onnx"
DECODER_FILE = "decoder_model_merged.onnx"

TOKENS = "input_ids"
MASK = "attention_mask"
POSITIONS = "position_ids"
LOGITS = "logits"
ENCODER_OUTPUT = "last_hidden_state"
ENCODER_STATES = "encoder_hidden_states"
ENCODER_MASK = "encoder_attention_mask"
USE_CACHE = "use_cache_branch"
PAST, PRESENT = "past_key_values", "present"

# Optimum sizes its output buffers by these names, and can add two of them.
BATCH = "batch_size"
LENGTH = "sequence_length"
PAST_LENGTH = "past_sequence_length"
TOTAL_LENGTH = f"{PAST_LENGTH} + {LENGTH}"
ENCODER_LENGTH = "encoder_sequence_length"
CACHED_ENCODER_LENGTH = "past_encoder_sequence_length"


def past_of(present: str) -> str:
    """Return the input that takes a cache output on the next step."""
    return PAST + present.removeprefix(PRESENT)


def present_of(past: str) -> str:
    return PRESENT + past.removeprefix(PAST)


def is_cross(name: str) -> bool:
    """Tell whether a cache tensor is one of cross-attention."""
    return ".encoder." in name
