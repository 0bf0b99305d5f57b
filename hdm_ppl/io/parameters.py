"""Binary files of frames: HTK parameters and Edinburgh Speech Tools tracks."""

import re
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hdm_ppl.io.files import reading

MOST_BYTES = 2**30
EST_MARK = b"EST_File"

_HTK_HEADER = struct.Struct(">iihH")  # frames, period in 100 ns, bytes a frame, kind
_HTK_COMPRESSED, _HTK_CHECKSUM = 0o2000, 0o10000


class Parameters(NamedTuple):
    times: Float[np.ndarray, " T"]  # in seconds
    values: Float[np.ndarray, "T m"]  # NaN in a track's breaks
    channels: tuple[str, ...] | None = None


def _matrix(body: bytes, frames: int, columns: int, dtype: str) -> Float[np.ndarray, "T m"]:
    if frames < 0 or columns < 1 or len(body) != frames * columns * np.dtype(dtype).itemsize:
        raise ValueError(
            f"its header promises {frames:,} frames of {columns} numbers, but {len(body):,} bytes follow; "
            "it is cut off, or not in the format"
        )
    return np.frombuffer(body, dtype).reshape(frames, columns).astype(float)


def _parse_htk(data: bytes) -> Parameters:
    if len(data) < _HTK_HEADER.size:
        raise ValueError("it is shorter than the header of an HTK file")
    frames, period, width, kind = _HTK_HEADER.unpack_from(data)
    if kind & _HTK_COMPRESSED:
        raise ValueError("it is a compressed or little-endian HTK file; copy it with HCopy's defaults")
    body = data[_HTK_HEADER.size : -2 if kind & _HTK_CHECKSUM else None]
    values = _matrix(body, frames, width // 4, ">f4")
    return Parameters(np.arange(frames) * period / 1e7, values)


def parse_est(data: bytes) -> Parameters:
    head, _, body = data.partition(b"EST_Header_End\n")
    fields = dict(re.findall(r"(?m)^(\w+)[ \t]+(.*?)\s*$", head.decode()))
    if not {"NumFrames", "NumChannels"} <= fields.keys():
        raise ValueError("its EST header lacks NumFrames or NumChannels")
    count = int(fields["NumChannels"])
    has_breaks = fields.get("BreaksPresent", "false") not in ("false", "0")
    dtype = ">f4" if fields.get("ByteOrder", "") == "10" else "<f4"
    if fields.get("DataType", "") == "ascii":
        body, dtype = np.array(body.split(), float).tobytes(), "f8"
    rows = _matrix(body, int(fields["NumFrames"]), 1 + has_breaks + count, dtype)
    values = rows[:, 1 + has_breaks :]
    if has_breaks:
        values[rows[:, 1] == 0] = np.nan
    names = tuple(fields.get(f"Channel_{number}", str(number)) for number in range(count))
    return Parameters(rows[:, 0], values, names)


def read_parameters(path: str | Path) -> Parameters:
    """An EST track, binary or ASCII, or else an HTK parameter file."""
    with reading(path, MOST_BYTES) as data:
        return parse_est(data) if data.startswith(EST_MARK) else _parse_htk(data)
