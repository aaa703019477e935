"""Writing channels as audio, at the bit depth of the input and without clipping."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lowdim.core.errors import InputError, listing, note
from lowdim.core.types import Array
from lowdim.data.extras import import_extra
from lowdim.data.signals.audio import FORMATS, AudioFile
from lowdim.data.signals.audio_decoding import get_bit_depth
from lowdim.data.signals.recording import Channel, Recording
from lowdim.data.signals.tracks import extent

_MAX_CHANNELS = {"FLAC": 8, "MP3": 2, "OGG": 255}
_MAX_ALAC_CHANNELS = 8
_NORMALIZED_PEAK = 0.9  # headroom for a player's resampling
_BLOCK_FRAMES = 2**15
_PCM_SUBTYPES = ("PCM_S8", "PCM_U8", "PCM_16", "PCM_24", "PCM_32")
_FLOAT_SUBTYPES = ("FLOAT", "DOUBLE")
# Encoding decoded samples again reproduces them, which is not true of ADPCM or of perceptual codecs.
_REVERSIBLE_SUBTYPES = ("PCM", "ULAW", "ALAW")


@dataclass(frozen=True)
class AudioOutput:
    """One file to write. Each of `channels` is multiplied by its entry in `gains`."""

    path: Path
    channels: Sequence[Channel]
    gains: Array
    format: str
    subtype: str
    tags: Mapping[str, str]

    @property
    def frame_count(self) -> int:
        return max(channel.unpadded_length or len(channel) for channel in self.channels)

    def write(self, stream: Any) -> None:
        soundfile = import_extra("soundfile", "audio", f"Writing {self.path}")
        rate, channel_count = self.channels[0].rate or 0, len(self.channels)
        if channel_count > (max_channels := _MAX_CHANNELS.get(self.format, 1024)):
            raise InputError(
                f"{self.path} can hold {max_channels} channels, not {channel_count}. "
                "Write WAV, or name a directory."
            )
        if rate < 1:
            raise InputError(f"{self.path} needs a rate of at least 1 Hz. Write a table or EDF.")
        if abs(rate - round(rate)) > 1e-6 * rate:
            note(f"Audio has an integer sampling rate, so {rate:g} Hz is written as {round(rate)} Hz.")
        sample_bits = get_bit_depth(self.subtype) or (64 if self.subtype == "DOUBLE" else 32)
        exceeds_wav_limit = channel_count * self.frame_count * sample_bits // 8 > 2**32 - 2**16
        container = "RF64" if self.format.startswith("WAV") and exceeds_wav_limit else self.format
        try:
            with soundfile.SoundFile(
                stream, "w", round(rate), channel_count, self.subtype, format=container
            ) as file:
                for name, text in self.tags.items():
                    with suppress(soundfile.SoundFileError):  # the format has no tags
                        setattr(file, name, text)
                for block in self._encode_blocks():
                    file.write(block)
            # libsndfile does not round-trip incompressible ALAC packets of more than 16 bits.
            if self.subtype.startswith("ALAC") and not self._is_decoded_exactly(soundfile, stream):
                subtype = _find_pcm_subtype(soundfile, self.format, sample_bits)
                note(f"{self.path} is written as {subtype}, since libsndfile's ALAC would alter its samples.")
                stream.truncate(stream.seek(0))
                replace(self, subtype=subtype).write(stream)
        except soundfile.SoundFileError as error:
            cause = getattr(error, "error_string", error)
            raise InputError(f"Cannot write {self.path} at {rate:g} Hz: {cause}") from error

    def _encode_blocks(self) -> Iterator[Array]:
        bit_depth, frame_count = get_bit_depth(self.subtype), self.frame_count
        for start in range(0, frame_count, _BLOCK_FRAMES):
            rows = slice(start, min(start + _BLOCK_FRAMES, frame_count))
            block = np.column_stack([channel.values(rows, padding_value=0) for channel in self.channels])
            block *= self.gains
            if bit_depth:
                full_scale = 2 ** (bit_depth - 1)
                # +1 is one step above the largest integer, and is rounded down.
                integers = np.minimum(np.rint(block * full_scale), full_scale - 1)
                block = (integers * (2**31 // full_scale)).astype(np.int32)
            yield block

    def _is_decoded_exactly(self, soundfile: Any, stream: Any) -> bool:
        stream.seek(0)
        with soundfile.SoundFile(stream) as file:
            return all(
                np.array_equal(block, file.read(len(block), "int32", always_2d=True))
                for block in self._encode_blocks()
            )


def plan_audio_outputs(recording: Recording, targets: Mapping[Path, Sequence[Channel]]) -> list[AudioOutput]:
    """Choose the subtype and gains of each file.

    Sources and non-audio input are normalized. Cleaned audio keeps its level: a file that exceeds full scale
    is written as floats, and if its format has none, all files are attenuated by one factor.
    """
    soundfile = import_extra("soundfile", "audio", f"Writing {next(iter(targets))}")
    keeps_level = recording.form == "audio" and not recording.is_sources
    peaks = {path: np.array(list(map(_compute_peak, channels))) for path, channels in targets.items()}
    outputs, overloaded_paths = [], []
    for path, channels in targets.items():
        inputs: list[AudioFile] = [channel.original for channel in channels] if keeps_level else []
        format_name = FORMATS[path.suffix.lower()]
        if format_name == "WAV" and any(file.format == "WAVEX" for file in inputs):
            format_name = "WAVEX"
        input_subtypes = {file.subtype for file in inputs} or _get_default_subtypes(recording)
        is_overloaded = bool(keeps_level and peaks[path].max() > 1)
        if path.suffix.lower() == ".opus":
            subtype = "OPUS"
        else:
            subtype = _choose_subtype(soundfile, format_name, input_subtypes, len(channels), is_overloaded)
        if is_overloaded and subtype not in _FLOAT_SUBTYPES:
            overloaded_paths.append(path)
        elif is_overloaded and subtype not in input_subtypes:
            note(f"{path} peaks at {peaks[path].max():.3g} times full scale, so it is written as {subtype}.")
        tags = {name: text for file in reversed(inputs) for name, text in file.tags.items()}
        outputs.append(AudioOutput(path, channels, np.ones(len(channels)), format_name, subtype, tags))
    if recording.is_sources:
        return [
            replace(output, gains=_NORMALIZED_PEAK / np.where(peaks[output.path] > 0, peaks[output.path], 1))
            for output in outputs
        ]
    if keeps_level and not overloaded_paths:
        return outputs
    divisor = (max(map(np.max, peaks.values())) or 1) / _NORMALIZED_PEAK
    cause = f"{listing(map(str, overloaded_paths))} would clip" if keeps_level else "Audio has no units"
    note(f"{cause}, so all values are divided by {divisor:.6g}.")
    return [replace(output, gains=output.gains / divisor) for output in outputs]


def _compute_peak(channel: Channel) -> float:
    assert channel.stored is not None
    return max(abs(float(bound) * channel.gain + channel.offset) for bound in extent(channel.stored))


def _get_default_subtypes(recording: Recording) -> set[str]:
    """Sources have the precision of audio input that exceeds 16 bits. Cleaned non-audio input has 24 bits."""
    if not recording.is_sources:
        return {"PCM_24"}
    subtypes = {file.subtype for file in recording.original} if recording.form == "audio" else set()
    return {
        subtype for subtype in subtypes if subtype in _FLOAT_SUBTYPES or (get_bit_depth(subtype) or 0) > 16
    } or {"PCM_16"}


def _choose_subtype(
    soundfile: Any, format_name: str, input_subtypes: set[str], channel_count: int, is_overloaded: bool
) -> str:
    """Return the subtype of the input, or else the smallest one that loses none of its precision."""
    bit_depths = set(map(get_bit_depth, input_subtypes))
    subtype = min(input_subtypes)
    if format_name == "OGG":
        return "OPUS" if input_subtypes == {"OPUS"} else "VORBIS"
    if is_overloaded or None in bit_depths:
        subtype = "DOUBLE" if "DOUBLE" in input_subtypes or 32 in bit_depths else "FLOAT"
        is_usable = True
    elif subtype.startswith("ALAC"):
        is_usable = len(input_subtypes) == 1 and channel_count <= _MAX_ALAC_CHANNELS
    else:
        is_usable = len(input_subtypes) == 1 and subtype.startswith(_REVERSIBLE_SUBTYPES)
    if is_usable and soundfile.check_format(format_name, subtype):
        return subtype
    # An overloaded file is attenuated, which takes an extra bit to preserve its precision.
    bit_depth = max(depth or 32 for depth in bit_depths) + is_overloaded
    return _find_pcm_subtype(soundfile, format_name, bit_depth)


def _find_pcm_subtype(soundfile: Any, format_name: str, bit_depth: int) -> str:
    """Return the smallest PCM subtype of at least `bit_depth` bits, or else the format's best."""
    supported = [subtype for subtype in _PCM_SUBTYPES if soundfile.check_format(format_name, subtype)]
    sufficient = [subtype for subtype in supported if (get_bit_depth(subtype) or 0) >= bit_depth]
    return str((sufficient or supported[-1:] or [soundfile.default_subtype(format_name)])[0])
