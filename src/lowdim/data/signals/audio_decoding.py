"""Decoding one audio file with libsndfile, whether or not its header declares its length."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lowdim.core.types import Array
from lowdim.data.extras import import_extra

# The bit depth of the integer samples that each subtype decodes to. All other subtypes decode to floats.
_BIT_DEPTH = re.compile(r"(?:D?PCM|ALAC|DWVW)_[SU]?(\d+)")
_FLOAT_SUBTYPES = ("FLOAT", "DOUBLE", "VORBIS", "OPUS", "MPEG")

_UNKNOWN_FRAME_COUNT = 2**63 - 1
_MIN_PLACEHOLDER_SIZE = 0x7F000000  # a program that writes to a pipe declares at least this many bytes
_SIZE_MISMATCH = re.compile(
    r"^\s*(?:data|SSND|Data Size|riff|Riff size)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_WAV_CODECS = {0x50: "MPEG Layer II", 0xFF: "AAC", 0x161: "WMA", 0x1610: "AAC", 0x2000: "AC-3", 0x2001: "DTS"}
_SAMPLES_PER_READ = 2**20  # libsndfile fails on FLAC reads of more than 2**24
_ALAC_FORMAT_FLAGS = {16: 1, 20: 2, 24: 3, 32: 4}
_MAX_OGG_PAGE_BYTES = 2**16


def get_bit_depth(subtype: str) -> int | None:
    """Return the bit depth of decoded integer samples, or None if `subtype` decodes to floats."""
    if subtype.startswith(_FLOAT_SUBTYPES):
        return None
    return int(match[1]) if (match := _BIT_DEPTH.fullmatch(subtype)) else 16


class _PatchedFile(io.FileIO):
    """A read-only file in which `patch` replaces the bytes at `patch_offset`, which may be past its end."""

    def __init__(self, path: Path, patch_offset: int, patch: bytes) -> None:
        super().__init__(path)
        self._patch_offset, self._patch = patch_offset, patch
        self._extra_bytes = max(0, patch_offset + len(patch) - path.stat().st_size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return super().seek(offset + self._extra_bytes * (whence == os.SEEK_END), whence)

    def readinto(self, buffer: Any) -> int:
        start = self._patch_offset - self.tell()
        byte_count = super().readinto(buffer) or 0
        first, last = max(start, 0), min(start + len(self._patch), len(buffer))
        if first > byte_count or first >= last:
            return byte_count
        buffer[first:last] = self._patch[first - start : last - start]
        return max(byte_count, last)


@contextmanager
def open_audio(path: Path) -> Iterator[Any]:
    """Open a `SoundFile`. Raise `EOFError` if it is truncated, and `ValueError` for any other cause."""
    soundfile = import_extra("soundfile", "audio", f"Reading {path}")

    class SequentialSoundFile(soundfile.SoundFile):  # type: ignore[name-defined]
        def seekable(self) -> bool:
            """soundfile would seek after each read, which fails at the end of a FLAC of unknown length."""
            return False

    with path.open("rb") as stream:
        patch = _find_header_patch(stream, path.stat().st_size)
    try:
        with ExitStack() as stack:
            source = stack.enter_context(_PatchedFile(path, *patch)) if patch else path
            file = stack.enter_context(SequentialSoundFile(source))
            if file.format == "RAW":  # libsndfile's fallback for any content in a file named .au
                raise ValueError("it has no audio header")
            # libsndfile reports truncation only in its log.
            for declared_size, actual_size in _SIZE_MISMATCH.findall(file.extra_info):
                if int(actual_size) + 1 < int(declared_size) < _MIN_PLACEHOLDER_SIZE:
                    raise EOFError("it has fewer samples than its header declares")
            if file.format == "OGG":
                _check_last_ogg_page(path)
            yield file
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ")
        if "lost sync" in cause:
            raise EOFError("a FLAC frame is incomplete") from error
        # libsndfile's message for an MPEG stream without valid frames is that the file does not exist.
        raise ValueError("it has no valid audio frames" if "not exist" in cause else cause) from error


def read_blocks(file: Any) -> Iterator[Array]:
    """Yield blocks of frames. Integer samples are right-aligned, so that their quantization step is 1."""
    bit_depth, frame_count = get_bit_depth(file.subtype), 0
    if bit_depth:
        dtype = "int32" if bit_depth > 16 else "int16"
    else:
        dtype = "float64" if file.subtype == "DOUBLE" else "float32"
    block_frames = _SAMPLES_PER_READ // file.channels
    while len(block := file.read(min(block_frames, file.frames - frame_count), dtype, always_2d=True)):
        frame_count += len(block)
        yield block >> 8 * block.itemsize - bit_depth if bit_depth else block
    if file.format == "FLAC" and frame_count < file.frames < _UNKNOWN_FRAME_COUNT:
        raise EOFError(f"it has {frame_count:,} of its {file.frames:,} samples")
    if not frame_count:
        raise ValueError("it has no samples")


def _find_header_patch(stream: io.BufferedReader, file_size: int) -> tuple[int, bytes] | None:
    """Return the offset and bytes of a header field that libsndfile needs, typically an undeclared length."""
    header = stream.read(12)
    if header[4:8] == b"ftyp":
        raise ValueError("it is an MP4 container, which libsndfile cannot decode. Convert it to WAV or FLAC")
    if header[:4] in (b"RIFF", b"RF64"):
        return _find_wav_length_patch(stream, file_size)
    if header[:4] == b".snd":
        return (8, b"\xff" * 4) if header[8:] == bytes(4) else None
    if header[:4] == b"caff":
        return _find_caf_patch(stream, file_size)
    tag_size = 0
    if header[:3] == b"ID3":
        tag_size = 10 + _decode_base128(header[6:10])
    stream.seek(tag_size)
    first_frame = stream.read(64)
    if re.match(rb"\xff[\xe0-\xff]", first_frame) and not re.search(rb"Xing|Info", first_frame):
        # libsndfile stops at the length that it extrapolates from the file size and the first frame's
        # bit rate. Bit rates differ by at most 20 times, so this size makes the estimate an upper bound.
        return 32 * file_size, bytes(128)
    return None


def _find_wav_length_patch(stream: io.BufferedReader, file_size: int) -> tuple[int, bytes] | None:
    offset, ds64_field = 12, None
    while offset + 8 <= file_size:
        stream.seek(offset)
        chunk_id, size = stream.read(4), int.from_bytes(stream.read(4), "little")
        content, remaining_size = stream.read(16), file_size - offset - 8
        if chunk_id == b"fmt " and (codec := _WAV_CODECS.get(int.from_bytes(content[:2], "little"))):
            raise ValueError(f"its codec is {codec}, which libsndfile cannot decode. Convert it to PCM")
        if chunk_id == b"ds64":  # RF64's 64-bit replacement for the size of the data chunk
            ds64_field = offset + 16, content[8:]
        if chunk_id == b"data":
            field_offset, field = ds64_field or (offset + 4, size.to_bytes(4, "little"))
            is_empty = content[:4].isalnum() and int.from_bytes(content[4:8], "little") < remaining_size
            if field.strip(b"\xff") and (any(field) or is_empty):
                return None
            if remaining_size >= 256 ** len(field):
                raise ValueError("it exceeds WAV's limit of 4 GiB of samples. Convert it to RF64 or W64")
            return field_offset, remaining_size.to_bytes(len(field), "little")
        offset += 8 + size + size % 2
    return None


def _find_caf_patch(stream: io.BufferedReader, file_size: int) -> tuple[int, bytes] | None:
    offset, data_offset, chunks = 8, 0, {}
    while offset + 12 <= file_size:
        stream.seek(offset)
        chunk_id, size = stream.read(4), int.from_bytes(stream.read(8))
        if not chunk_id.isalnum() or chunk_id.startswith(b"TAG"):  # an appended ID3v1 tag
            break
        if chunk_id == b"data" and size == 2**64 - 1:
            return offset + 4, (file_size - offset - 12).to_bytes(8)
        if offset + 12 + size > file_size:
            raise EOFError("it ends inside a chunk")
        if chunk_id == b"data":
            data_offset = offset + 16  # after the edit count
        elif chunk_id in (b"desc", b"kuki", b"pakt"):
            chunks[chunk_id] = stream.read(size)
        offset += 12 + size
    if len(chunks) < 3 or chunks[b"desc"][8:12] != b"alac":
        return None
    cookie = chunks[b"kuki"]
    bit_depth = cookie[29 if cookie[4:8] == b"frma" else 5]
    if bit_depth > 16:
        _check_alac_packets(stream, data_offset, chunks[b"pakt"])
    # libsndfile takes the bit depth from the format flags, which FFmpeg leaves 0.
    return 32, _ALAC_FORMAT_FLAGS.get(bit_depth, 0).to_bytes(4)


def _check_alac_packets(stream: io.BufferedReader, offset: int, packet_table: bytes) -> None:
    """libsndfile 1.2.2 decodes wrong samples for the second channel of an uncompressed stereo packet."""
    for encoded_size in re.findall(rb"[\x80-\xff]*[\x00-\x7f]", packet_table[24:])[
        : int.from_bytes(packet_table[:8])
    ]:
        stream.seek(offset)
        element_header = int.from_bytes(stream.read(3))
        is_channel_pair, is_uncompressed = element_header >> 21 == 1, element_header & 2
        if is_channel_pair and is_uncompressed:
            raise ValueError(
                "it has uncompressed ALAC packets of more than 16 bits, which libsndfile decodes "
                "incorrectly. Convert it to WAV or FLAC with FFmpeg"
            )
        offset += _decode_base128(encoded_size)


def _decode_base128(digits: bytes) -> int:
    return sum((digit & 0x7F) << 7 * index for index, digit in enumerate(reversed(digits)))


def _check_last_ogg_page(path: Path) -> None:
    """libsndfile logs the same message for an incomplete last page as for a tag that follows it."""
    with path.open("rb") as stream:
        head = stream.read(_MAX_OGG_PAGE_BYTES)
        stream.seek(max(0, path.stat().st_size - 2 * _MAX_OGG_PAGE_BYTES))
        tail = stream.read()
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27 or not page[5] & 4 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise EOFError("it has no complete end-of-stream page")
    if page[14:18] not in re.findall(rb"(?s)OggS\x00\x02.{8}(.{4})", head.split(b"OggS\0\0")[0]):
        raise ValueError("it chains several Ogg streams, of which libsndfile decodes only one. Convert it")
