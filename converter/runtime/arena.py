"""One pool of memory for sessions that take turns.

With a pool each, they would hold all of a model's tensors between them. With none, their aligned
buffers break up the heap, until it is twice what is in use.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
import onnx.parser
import onnxruntime as ort

from onnxq.runtime.providers import CPU


def join_arena(options: ort.SessionOptions) -> None:
    _register()
    options.add_session_config_entry("session.use_env_allocators", "1")
    # A pattern is one large block for each session, which no other could use in parts.
    options.enable_mem_pattern = False


@contextmanager
def arena_emptied(provider: str) -> Iterator[None]:
    """Give back afterwards what is no longer in use. The runtime only does so at a run's end."""
    yield
    if provider != CPU:
        return
    options, run = ort.SessionOptions(), ort.RunOptions()
    join_arena(options)
    options.intra_op_num_threads = 1
    run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    text = '<ir_version: 8, opset_import: ["": 13]> g (float x) => (float y) { y = Neg (x) }'
    probe = onnx.parser.parse_model(text).SerializeToString()
    session = ort.InferenceSession(probe, options, [CPU])
    with suppress(Exception):  # The caller's own allocator may be no arena.
        session.run(None, {"x": np.zeros((), np.float32)}, run)


@cache
def _register() -> None:
    place = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    with suppress(Exception):  # The caller may have registered one, which serves as well.
        ort.create_and_register_allocator(place, ort.OrtArenaCfg({"arena_extend_strategy": 0}))
