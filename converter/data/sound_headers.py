"""Mending the length in a sound file's header, since libsndfile reads no further than that.

A program that writes to a pipe cannot go back to fill it in, and joined files keep the first one's.
"""

import re
from typing import NamedTuple

FLAC_FRAMES = 2**36
"""A FLAC header holds a length below this."""
# Layer III, with a bit rate. The second and third bytes give a frame's size.
_MP3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef].", re.DOTALL)
_MPEG1_KBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_MPEG1_RATES = (44100, 48000, 32000, 0)
_XING = re.compile(rb"(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f]")
_OGG_START = re.compile(rb"(?=OggS\0\x02\0{8})")
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_PADDING = re.compile(rb"\0*")


class Stream(NamedTuple):
    content: bytes
    frames: int | None = None
    """The length that was taken out of its header."""


def streams_in(content: bytes) -> list[Stream]:
    """Return files that are read to their end: one, but for an Ogg file of several in a row.

    Raise EOFError for an MP3 that was cut off.
    """
    body = content[_after_tags(content) :]
    if body.startswith(b"OggS"):
        return [*map(Stream, _OGG_START.split(body)[1:] or [body])]
    if body.startswith(b"fLaC") and len(body) > 26:
        field = int.from_bytes(body[21:26])
        frames = field % FLAC_FRAMES  # 0 stands for an unknown length.
        return [Stream(body[:21] + (field - frames).to_bytes(5) + body[26:], frames or None)]
    if body.startswith(b"RIFF"):
        return [Stream(_wav(body))]
    return [Stream(_mp3(body) if _MP3_FRAME.match(body) else content)]


def _after_tags(content: bytes) -> int:
    start = 0
    while content.startswith(b"ID3", start):
        size = sum(x << 7 * place for place, x in enumerate(content[start + 6 : start + 10][::-1]))
        padding = _PADDING.match(content, start + 10 + size)
        start = padding.end() if padding else len(content)
    return start


def _wav(content: bytes) -> bytes:
    """The sound runs to the end of the file, unless a chunk, a tag or padding follows it."""

    def end_of(chunk: int) -> int:
        return chunk + 8 + int.from_bytes(content[chunk + 4 : chunk + 8], "little")

    def is_chunk(start: int) -> bool:
        is_whole = _CHUNK_NAME.match(content, start) and end_of(start) <= len(content)
        return bool(is_whole) or content.startswith((b"TAG", b"ID3", b"LIST", b"APETAG"), start)

    data = 12
    while not content.startswith(b"data", data):
        if not is_chunk(data):
            return content
        data = end_of(data) + end_of(data) % 2
    end = end_of(data)
    if end + 8 > len(content) or is_chunk(end) or is_chunk(end + end % 2):
        return content
    if _PADDING.fullmatch(content, end):
        return content
    riff, size = (x.to_bytes(4, "little") for x in (len(content) - 8, len(content) - data - 8))
    return b"RIFF" + riff + content[8 : data + 4] + size + content[data + 8 :]


def _mp3(content: bytes) -> bytes:
    """Count the frames into the Xing header. Without one, the length is guessed from the first."""
    count = end = 0
    while frame := _MP3_FRAME.search(content, end):
        # Bytes in a tag can look like a frame, but seldom like one at the same sample rate.
        is_alike = frame[0][1] | 1 == content[1] | 1 and frame[0][2] & 12 == content[2] & 12
        size = _frame_size(frame[0]) if is_alike else 0
        count, end = count + bool(size), frame.start() + max(size, 1)
    if not count:
        return content
    if xing := _XING.search(content, 4, 48):
        at = xing.end()
        if end > len(content) and int.from_bytes(content[at : at + 4]) >= count:
            raise EOFError
        has_size = content[at - 1] & 2  # The decoder prints a warning if that is wrong.
        fields = (count - 1).to_bytes(4) + (len(content).to_bytes(4) if has_size else b"")
        return content[:at] + fields + content[at + len(fields) :]
    header = bytes([0xFF, content[1] | 1, 0x90 | content[2] & 12, content[3]])
    side_info = ((17, 9), (32, 17))[content[1] >> 3 & 1][content[3] >> 6 == 3]
    first = header + bytes(side_info) + b"Xing\0\0\0\1" + count.to_bytes(4)
    return first.ljust(_frame_size(header), b"\0") + content


def _frame_size(header: bytes) -> int:
    version = header[1] >> 3 & 3  # 3 is MPEG-1, and 2 and 0 halve its sample rates in turn.
    rate = _MPEG1_RATES[header[2] >> 2 & 3] // {3: 1, 2: 2, 0: 4}[version]
    samples, kbits = (1152, _MPEG1_KBITS) if version == 3 else (576, _MPEG2_KBITS)
    return rate and samples * 125 * kbits[header[2] >> 4] // rate + (header[2] >> 1 & 1)
