"""Less common extensions and tags of supported formats, and the messages for unsupported formats."""

import numpy as np
import pytest
import soundfile
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import lowdim
from lowdim.jobs.restoring.files import restore_files

PIXELS = np.random.default_rng(0).integers(0, 1000, (16, 16, 16), np.uint16)


@pytest.mark.parametrize("suffix", [".btf", ".tf2", ".tf8"])
def test_bigtiff_extensions_are_read_and_written(tmp_path, suffix):
    path, output = (tmp_path / f"{name}.ome{suffix}" for name in ("input", "output"))
    tifffile.imwrite(path, PIXELS, bigtiff=True, ome=True, metadata={"axes": "ZYX"})
    restore_files(str(path), output, 0, None, False)
    with tifffile.TiffFile(output) as file:
        assert (file.is_bigtiff, file.series[0].kind, file.series[0].axes) == (True, "ome", "ZYX")
        assert_array_equal(file.asarray(), PIXELS, strict=True)


def test_tiff_keeps_volumetric_axis_and_rpc_georeferencing(tmp_path):
    tags = [("RPCCoefficientTag", "d", 92, tuple(range(92)), True)]
    tifffile.imwrite(tmp_path / "input.tif", PIXELS, volumetric=True, tile=(16, 16, 16), extratags=tags)
    restore_files(str(tmp_path / "input.tif"), tmp_path / "output.tif", 0, None, False)
    with tifffile.TiffFile(tmp_path / "output.tif") as file:
        assert file.series[0].axes == "ZYX"
        assert_array_equal(file.pages[0].tags.valueof("RPCCoefficientTag"), range(92))


@pytest.mark.parametrize(("suffix", "audio_format"), [(".aifc", "AIFF"), (".oga", "OGG")])
def test_audio_extensions_are_read_and_written(tmp_path, suffix, audio_format):
    path, output = (tmp_path / f"{name}{suffix}" for name in ("input", "output"))
    soundfile.write(path, np.random.default_rng(0).uniform(-0.2, 0.2, (2000, 2)), 8000, format=audio_format)
    lowdim.separate(path, output, drop=[])
    info = soundfile.info(output)
    assert (info.format, info.frames, info.channels) == (audio_format, 2000, 2)


def test_unsupported_image_format_lists_the_supported_ones(tmp_path):
    Image.new("L", (9, 9)).save(tmp_path / "input.pgm")
    with pytest.raises(lowdim.InputError, match="not an image in PNG, JPEG"):
        restore_files(str(tmp_path / "input.pgm"), tmp_path / "output.png", None, None, False)


@pytest.mark.parametrize("metadata_name", ["zarr.json", ".zgroup", ".zarray"])
def test_zarr_store_is_named(tmp_path, metadata_name):
    (tmp_path / metadata_name).write_text("{}")
    (tmp_path / "0.0").write_bytes(b"\0")
    with pytest.raises(lowdim.InputError, match="is a Zarr store"):
        lowdim.fit(tmp_path)
