"""Choosing the digital samples and the calibration ranges of an EDF or BDF signal."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

import numpy as np

from lowdim.core.types import Array
from lowdim.data.signals.edf_records import NUMBER_WIDTH, Header, StoredSignal


def get_digital_limits(sample_bytes: int) -> tuple[int, int]:
    return -(1 << 8 * sample_bytes - 1), (1 << 8 * sample_bytes - 1) - 1


def is_within(values: Array, limits: tuple[int, int]) -> bool:
    return bool(min(limits) <= values.min() and values.max() <= max(limits))


def quantize_in_declared_range(values: Array, signal: StoredSignal) -> StoredSignal | None:
    """Encode `values` with the header of `signal`, or return None if they exceed its digital range."""
    gain, offset = signal.compute_calibration()
    digital = np.rint((values - offset) / gain)
    if not is_within(digital, signal.digital_range):
        return None
    samples = digital.astype(signal.samples.dtype)
    return StoredSignal(signal.header, samples) if np.array_equal(samples, digital) else None


def quantize_in_full_range(
    values: Array, header: Header, sample_bytes: int, *, is_inverted: bool
) -> StoredSignal:
    """Map the range of `values`, rounded outward, onto the format's full digital range."""
    minimum, maximum = float(values.min()), float(values.max())
    if minimum == maximum:
        maximum += abs(maximum) or 1
    tolerance = (maximum - minimum) / 100
    bounds = [
        _format_bound(minimum, ROUND_FLOOR, tolerance),
        _format_bound(maximum, ROUND_CEILING, tolerance),
    ]
    limits = get_digital_limits(sample_bytes)
    header = header | format_ranges(bounds[::-1] if is_inverted else bounds, limits)
    gain, offset = StoredSignal(header, values).compute_calibration()
    digital = np.rint((values - offset) / gain).clip(*limits)  # floating-point error can exceed a limit
    return StoredSignal(header, digital.astype(_get_dtype(sample_bytes)))


def encode_integers(
    integers: Array, gain: float, offset: float, header: Header, sample_bytes: int
) -> StoredSignal | None:
    """Encode `integers * gain + offset` without requantizing, or return None if the format cannot."""
    limits = get_digital_limits(sample_bytes)
    minimum, maximum = int(integers.min()), int(integers.max())
    if maximum - minimum > limits[1] - limits[0]:
        return None
    shift = 0 if is_within(integers, limits) else minimum - limits[0]
    tolerance = abs(gain) / 4
    for digital_range in (limits, (minimum - shift, maximum - shift)):
        physical_range = [(bound + shift) * gain + offset for bound in digital_range]
        bounds = [_format_bound(bound, ROUND_HALF_EVEN, tolerance) for bound in physical_range]
        errors = np.array(bounds, np.float64) - physical_range
        if bounds[0] != bounds[1] and np.abs(errors).max() <= tolerance:
            samples = (integers.astype(np.float64) - shift).astype(_get_dtype(sample_bytes))
            return StoredSignal(header | format_ranges(bounds, digital_range), samples)
    return None


def format_ranges(physical_range: list[str], digital_range: tuple[int, int]) -> Header:
    names = ("physical_min", "physical_max", "digital_min", "digital_max")
    return dict(zip(names, [*physical_range, *map(str, digital_range)], strict=True))


def _get_dtype(sample_bytes: int) -> type[np.integer]:
    return np.int16 if sample_bytes == 2 else np.int32


def _format_bound(value: float, rounding: str, tolerance: float) -> str:
    """Use decimal notation if it is within `tolerance` of `value`, and else the most accurate notation.

    An exponent keeps any amplitude in its unit. A prefix would not: MNE knows only mV and uV.
    """
    candidates = [text for text in _iterate_notations(value, rounding) if len(text) <= NUMBER_WIDTH]
    accurate_decimals = [
        text for text in candidates if "e" not in text and abs(float(text) - value) <= tolerance
    ]
    return min(accurate_decimals or candidates, key=lambda text: abs(float(text) - value))


def _iterate_notations(value: float, rounding: str) -> Iterator[str]:
    for digit_count in range(1, NUMBER_WIDTH + 1):
        rounded = Context(digit_count, rounding).normalize(Decimal(repr(value)))
        sign, digits, exponent = rounded.as_tuple()
        yield f"{rounded:f}"
        yield f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
