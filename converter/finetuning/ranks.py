"""The processes that torchrun started, or this one alone, and the device of each."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import torch
from torch import distributed

from onnxq.finetuning.running.library import Tensor
from onnxq.io import progress
from onnxq.passes.core.errors import OnnxqError

_NOTHING, _FAILURE = -1, -2


@dataclass(frozen=True)
class Ranks:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    count: int = 1

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def sum(self, x: Tensor) -> Tensor:
        """Return the sum over all ranks. Gradients flow back to each."""
        return x if self.count == 1 else _Sum.apply(x)

    def largest(self, x: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(x := x.clone(), distributed.ReduceOp.MAX)
        return x

    def agree_on(self, digest: str) -> bool:
        """Tell whether every rank has this hexadecimal digest."""
        own = torch.tensor(list(bytes.fromhex(digest)), device=self.device)
        return bool((self.largest(own) == -self.largest(-own)).all())

    def shared(self, read: Callable[[], bytes | None]) -> bytes | None:
        """Return what rank 0 reads, since other machines need not have its files."""
        if self.count == 1:
            return read()
        content, failure = None, None
        try:
            content = read() if self.writes else None
        except OnnxqError as error:
            failure = error
        size = _FAILURE if failure else _NOTHING if content is None else len(content)
        if (size := int(self._from_first(torch.tensor([size])))) == _FAILURE:
            raise failure or OnnxqError("Rank 0 could not read a checkpoint, and says why.")
        if size <= 0:
            return None if size else b""
        buffer = torch.frombuffer(bytearray(content or size), dtype=torch.uint8)
        return bytes(self._from_first(buffer).numpy())

    def _from_first(self, x: Tensor) -> Tensor:
        distributed.broadcast(x := x.to(self.device), 0)
        return x.cpu()


class _Sum(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: object, x: Tensor) -> Tensor:
        distributed.all_reduce(total := x.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(context: object, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)


@contextmanager
def joined(device_name: str) -> Iterator[Ranks]:
    """Join the other processes, if there are any. Only rank 0 logs and shows progress."""
    device = _device(device_name)
    with ExitStack() as leaving:
        if device.type == "cuda":
            leaving.enter_context(torch.cuda.device(device))
            # By default cuDNN convolves float32 in TF32, which rounds as coarsely as fp16.
            leaving.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
        if not _is_joined() and os.environ.get("WORLD_SIZE", "1") != "1":
            _start_group(device)
            leaving.callback(distributed.destroy_process_group)
        ranks = Ranks(device)
        if _is_joined():
            ranks = Ranks(device, distributed.get_rank(), distributed.get_world_size())
        if not ranks.writes:
            logger = logging.getLogger("onnxq")
            leaving.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
            leaving.callback(progress.display.reset, progress.display.set(None))
        try:
            yield ranks
        except torch.OutOfMemoryError as error:
            raise OnnxqError(
                f"{device} is out of memory. Lower --batch-size, or use --amp."
            ) from error
        except RuntimeError as error:
            # gloo raises no narrower kind.
            if not (isinstance(error, distributed.DistError) or "gloo" in str(error)):
                raise
            raise OnnxqError(
                f"Rank {ranks.rank} lost touch with another process, whose log says why. "
                "Start all again with --resume."
            ) from error


def _is_joined() -> bool:
    return bool(distributed.is_available() and distributed.is_initialized())


def _start_group(device: torch.device) -> None:
    try:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    except (ValueError, RuntimeError) as error:
        raise OnnxqError(
            f"WORLD_SIZE is set, but the other processes cannot be joined: {error}. "
            "Start them with torchrun, or unset WORLD_SIZE."
        ) from error


def _device(name: str) -> torch.device:
    kind, colon, number = name.partition(":")
    if name == "cpu":
        return torch.device("cpu")
    own = os.environ.get("LOCAL_RANK", "0")
    number = number if colon else own
    if kind != "cuda" or not number.isdecimal():
        raise OnnxqError(f"--device is cpu, cuda or cuda:N, not {name!r}.")
    # torchrun gives each process the same flags, and NCCL refuses two ranks on one GPU.
    if number != own and os.environ.get("LOCAL_WORLD_SIZE", "1") != "1" and not _is_joined():
        raise OnnxqError(
            f"--device {name} would put this machine's processes on one GPU, and each needs its "
            "own. Pass --device cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    if int(number) >= (found := torch.cuda.device_count()):
        raise OnnxqError(
            f"--device {name} asks for GPU {number}, but torch {torch.__version__} finds {found}. "
            "Check the driver and that torch is a CUDA build, or use --device cpu."
        )
    return torch.device("cuda", int(number))
