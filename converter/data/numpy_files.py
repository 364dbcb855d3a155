"""`.npy` and `.npz` files, mapped into memory so that only the samples in use are read.

`np.load` maps nothing inside an `.npz`, and reads objects only by running their pickle.
"""

import math
import shutil
import struct
import tempfile
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from onnxq.data.pickles import TORCH_ADVICE, check_expansion, read_pickle
from onnxq.passes.core.errors import OnnxqError

# The fixed part of a zip member's header, which ends with the lengths of two fields that follow.
_ZIP_HEADER = struct.Struct("<26xHH")


def read_npy(path: Path) -> Any:
    """Return the array in an `.npy` file, or the dict or list that `np.save` wrapped in one."""
    with path.open("rb") as file:
        return _read_array(file, path.stat().st_size, str(path))


def read_npz(path: Path) -> dict[str, Any]:
    """Return the arrays in an `.npz` file by name."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
            if any(name.endswith("data.pkl") for name in archive.namelist()):
                raise OnnxqError(f"{path} was written by torch.save. {TORCH_ADVICE}")
            if archive.namelist() and not members:
                raise OnnxqError(
                    f"{path} is a zip archive or a workbook, with no NumPy arrays in it. "
                    "Unpack images into a folder, and save a table as CSV."
                )
            check_expansion(sum(m.file_size for m in members), path.stat().st_size, str(path))
            return {
                member.filename.removesuffix(".npy"): _read_member(file, archive, member, path)
                for member in members
            }
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, ValueError) as e:
        raise OnnxqError(f"{path} is a truncated or damaged .npz ({e}). Save it again.") from e


def _read_member(
    file: IO[bytes], archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path
) -> Any:
    where = f"{path}, array {member.filename.removesuffix('.npy')!r}"
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise OnnxqError(f"{where} is not packed as NumPy packs it. Save it with np.savez.")
    with archive.open(member) as packed:
        if member.compress_type == zipfile.ZIP_DEFLATED:
            with tempfile.TemporaryFile() as unpacked:
                shutil.copyfileobj(packed, unpacked)
                end = unpacked.tell()
                unpacked.seek(0)
                return _read_array(unpacked, end, where)
    file.seek(member.header_offset)
    start = file.seek(sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))), 1)
    return _read_array(file, min(start + member.file_size, path.stat().st_size), where)


def _read_array(file: IO[bytes], end: int, where: str) -> Any:
    """Return the array that lies between the file's position and `end`."""
    try:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        if dtype.hasobject:
            return read_pickle(file, end, where)
        claimed, held = math.prod(shape) * dtype.itemsize, end - file.tell()
        if claimed > held or min(shape, default=0) < 0 or dtype.itemsize == 0:
            raise OnnxqError(
                f"{where} claims {dtype.name} {list(shape)}, {claimed:,} bytes, but holds "
                f"{held:,}. The file is truncated or damaged: copy or save it again."
            )
        if claimed == 0:
            return np.empty(shape, dtype)
        return np.memmap(file, dtype, "r", file.tell(), shape, "F" if is_fortran else "C")
    except (ValueError, TypeError, SyntaxError, OverflowError, tokenize.TokenError) as error:
        raise OnnxqError(
            f"{where} is truncated or has a damaged header. Copy or save it again."
        ) from error
