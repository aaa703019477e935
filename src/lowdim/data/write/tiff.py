"""Writing TIFF files with tifffile: one image, or the frames of an open file with their metadata."""

import json
import math
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import numpy as np
from tifffile import PHOTOMETRIC, TiffPage, TiffWriter

from lowdim.core.files import WatchedFile, reading, replacing
from lowdim.core.types import Array
from lowdim.data.read.tiff import Frame, TiffStack, get_leading_shape
from lowdim.data.read.tiff_samples import SampleFormat

# Tags that stay valid when the pixel values change. None of them contains a file offset.
_COPIED_TAGS = (
    *("DocumentName", "PageName", "PageNumber", "Make", "Model", "DateTime", "Artist", "Copyright"),
    *("XPosition", "YPosition", "IJMetadataByteCounts", "IJMetadata", "MicroManagerMetadata"),
    *("ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag", "GeoKeyDirectoryTag"),
    *("GeoDoubleParamsTag", "GeoAsciiParamsTag", "GDAL_METADATA", "GDAL_NODATA", "RPCCoefficientTag"),
)
_BIGTIFF_BYTES = 2**32 - 2**27  # leaves room for the tags and for incompressible data


def write_tiff_image(
    file: WatchedFile, pixels: Array, icc_profile: bytes | None, dpi: tuple[float, float] | None
) -> None:
    """Write gray or RGB `pixels`. A second or fourth channel is alpha."""
    n_channels = np.atleast_3d(pixels).shape[2]
    with TiffWriter(file, kind="generic") as writer:
        writer.write(
            pixels if n_channels > 1 else pixels.reshape(pixels.shape[:2]),
            photometric="rgb" if n_channels > 2 else "minisblack",
            planarconfig="contig" if n_channels > 1 else None,
            extrasamples=None if n_channels % 2 else ["unassalpha"],
            compression="zlib",
            iccprofile=icc_profile,
            resolution=dpi,
        )


def write_tiff_stack(
    stack: TiffStack,
    path: Path,
    get_format: Callable[[Frame], SampleFormat],
    compute_samples: Callable[[Frame], Array],
) -> None:
    """Write each frame of `stack` as `compute_samples(frame)`, which is in the format `get_format(frame)`.

    The pages keep their order and byte order, so OME-XML and ImageJ metadata stay valid without parsing.
    """
    frames = stack.stored_frames
    formats = [get_format(frame) for frame in frames]
    n_bytes = sum(
        math.prod(frame.size) * each.n_samples * each.dtype.itemsize
        for frame, each in zip(frames, formats, strict=True)
    )
    options: dict[str, Any] = {"bigtiff": stack.file.is_bigtiff or n_bytes > _BIGTIFF_BYTES}
    with (
        replacing(path) as temporary,
        WatchedFile(temporary) as file,
        TiffWriter(file, byteorder=stack.file.byteorder, kind="generic", **options) as writer,
    ):
        for _, group in groupby(frames, key=lambda frame: id(frame.keyframe)):
            first, *others = group
            sample_format = get_format(first)
            with reading(stack.path, "a TIFF image"):
                page_options = _build_page_options(first, sample_format)
                page_tags = page_options.pop("extratags")
                first_page_tags = _build_first_page_tags(stack, first, sample_format, path)
            for frame in (first, *others):
                for page in _split_pages(frame, compute_samples(frame)):
                    with reading(stack.path, "a TIFF image"):  # a copied tag may be malformed
                        writer.write(page, extratags=[*page_tags, *first_page_tags], **page_options)
                    first_page_tags = []


def _is_converted(frame: Frame, sample_format: SampleFormat) -> bool:
    """Whether `sample_format` has another color space than the decoded samples of `frame`."""
    return sample_format.photometric != frame.sample_format.photometric


def _split_pages(frame: Frame, samples: Array) -> Array:
    """Rearrange (height, width, samples) to the pages that store it."""
    page = frame.keyframe
    if len(frame.planes) > 1:
        return samples.reshape(-1, *page.shape)
    if samples.shape[2] == 1:
        return samples[None, :, :, 0]
    return (np.moveaxis(samples, 2, 0) if page.planarconfig == 2 else samples)[None]


def _build_page_options(frame: Frame, sample_format: SampleFormat) -> dict[str, Any]:
    page, is_converted = frame.keyframe, _is_converted(frame, sample_format)
    # Channels that are tagged as RGB, and intensities that are tagged as palette indices, keep their tags.
    keeps_tags = not is_converted and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
    keeps_tags |= len(frame.planes) > 1
    photometric = page.photometric if keeps_tags else sample_format.photometric
    extra_samples = page.extrasamples if keeps_tags else sample_format.extra_samples
    has_samples = photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED) or page.samplesperpixel > 1
    is_packed = sample_format.bit_depth not in (1, 8 * sample_format.dtype.itemsize)
    keeps_profile = not is_converted or page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.YCBCR)
    has_lut = photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE) and not is_converted
    tag_names = ["ColorMap"] * has_lut + ["Orientation"] * (frame.orientation == 1)
    options = {
        "photometric": photometric,
        "planarconfig": (2 if page.planarconfig == 2 else 1) if has_samples else None,
        "extrasamples": extra_samples or None,
        "bitspersample": sample_format.bit_depth if is_packed else None,
        "compression": None if is_packed else "zlib",  # tifffile cannot compress packed integers
        "colormap": page.colormap if photometric == PHOTOMETRIC.PALETTE else None,
        "iccprofile": page.iccprofile if keeps_profile else None,
        "subfiletype": page.subfiletype & (6 if photometric == PHOTOMETRIC.MASK else 2),
        "extratags": _copy_tags(page, tag_names),
    }
    if frame.resolution:
        options["resolution"] = frame.resolution
        options["resolutionunit"] = page.resolutionunit if page.resolutionunit in range(1, 6) else 1
    return options


def _copy_tags(page: TiffPage, names: Any) -> list[tuple[Any, ...]]:
    # tifffile writes a tag that it would otherwise filter only if it is given by name.
    return [(tag.name, *tag.astuple()[1:]) for tag in page.tags if tag.name in names]


def _build_first_page_tags(
    stack: TiffStack, frame: Frame, sample_format: SampleFormat, path: Path
) -> list[tuple[Any, ...]]:
    page = frame.keyframe
    if frame.series is not None and frame.series.kind != "imagej":
        descriptions = [_describe_series(frame, sample_format).encode()]
    elif page.is_shaped and not page.is_ome:  # tifffile's description of a stack that this file is not
        descriptions = []
    else:
        descriptions = [tag[3] for tag in _copy_tags(page, ["ImageDescription"])]
    if page.is_ome:  # TiffData elements may name the file that they are in
        old, new = (f'FileName="{escape(each.name, {'"': "&quot;"})}"' for each in (stack.path, path))
        descriptions = [
            text.replace(old.encode(errors="replace"), new.encode(errors="replace")) for text in descriptions
        ]
    return [
        *(("ImageDescription", "s", 0, text, True) for text in descriptions),
        *_copy_tags(page, _COPIED_TAGS),
    ]


def _describe_series(frame: Frame, sample_format: SampleFormat) -> str:
    """Return the JSON from which tifffile restores the shape and axes of the frame's series."""
    series, page = frame.series, frame.keyframe
    assert series is not None
    if series.kind == "shaped":
        metadata = json.loads(page.description) if page.description.startswith("{") else {}
        metadata.pop("truncated", None)
    else:
        metadata = {"shape": None, "axes": series.axes, "description": page.description, "name": series.name}
        metadata |= {"coord_scales": series.coord_scales, "coord_units": series.coord_units}
    shape, axes = series.shape, series.axes
    if _is_converted(frame, sample_format) or frame.size != frame.stored_shape[:2] or page.imagedepth > 1:
        n_samples = sample_format.n_samples
        page_shape: tuple[int, ...] = frame.size
        page_axes = "YX"
        if n_samples > 1 and page.planarconfig == 2:
            page_shape, page_axes = (n_samples, *page_shape), "SYX"
        elif n_samples > 1:
            page_shape, page_axes = (*page_shape, n_samples), "YXS"
        leading_shape = get_leading_shape(series, frame)
        shape, axes = (*leading_shape, *page_shape), axes[: len(leading_shape)] + page_axes
    metadata |= {"axes": axes} if "axes" in metadata or page.imagedepth > 1 else {}
    return json.dumps(metadata | {"shape": shape}, default=float)
