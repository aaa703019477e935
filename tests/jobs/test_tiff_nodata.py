"""Pixels with the value of a TIFF's GDAL_NODATA tag are not measurements."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim.jobs.restoring.files import restore_files

ROWS, COLUMNS = np.mgrid[:64, :64]
CLEAN = 1000 + 300 * np.sin(ROWS / 9) * np.cos(COLUMNS / 7)
SIGMA = 20
NOISY = CLEAN + np.random.default_rng(0).normal(0, SIGMA, CLEAN.shape)
IS_NODATA = (ROWS + COLUMNS < 60) | (np.random.default_rng(1).random(CLEAN.shape) < 0.01)
LOWEST_FLOAT = np.finfo(np.float32).min


def write_raster(path, pixels, tag, **options):
    tifffile.imwrite(path, pixels, extratags=[("GDAL_NODATA", "s", 0, tag, True)], **options)
    return str(path)


@pytest.mark.parametrize(
    ("dtype", "nodata", "tag"),
    [
        ("int16", -9999, "-9999"),
        ("uint16", 0, "0"),
        ("float32", np.nan, "nan"),
        ("float32", -9999.9, "-9999.9"),
        ("float32", LOWEST_FLOAT, "-3.4028234663852886e+38"),
        ("float32", LOWEST_FLOAT, "-3.40282e+38"),
    ],
)
def test_nodata_is_unchanged_and_does_not_affect_denoising(tmp_path, dtype, nodata, tag):
    pixels = np.where(IS_NODATA, nodata, NOISY).astype(dtype)
    path = write_raster(tmp_path / "input.tif", pixels, tag)
    (result,), (preview,) = restore_files(path, tmp_path / "output.tif", None, None, False, n_previews=1)
    output = tifffile.imread(tmp_path / "output.tif")
    assert_array_equal(output[IS_NODATA], pixels[IS_NODATA], strict=True)
    assert np.min(preview) > 500
    assert result.sigma == pytest.approx(SIGMA, rel=0.1)
    assert np.sqrt(np.mean((output - CLEAN)[~IS_NODATA] ** 2)) < SIGMA / 2


def test_mask_fills_only_the_nodata_that_it_marks(tmp_path):
    pixels, mask = np.where(IS_NODATA, -9999, CLEAN).astype("int16"), ROWS + COLUMNS >= 59
    path = write_raster(tmp_path / "input.tif", pixels, "-9999")
    np.save(tmp_path / "mask.npy", mask := mask & IS_NODATA)
    restore_files(path, tmp_path / "output.tif", None, tmp_path / "mask.npy", False)
    output = tifffile.imread(tmp_path / "output.tif")
    assert_array_equal(output[~mask], pixels[~mask])
    assert_allclose(output[mask], CLEAN[mask], atol=40)


def test_measured_pixels_never_become_nodata_and_empty_bands_are_copied(tmp_path):
    band = np.random.default_rng(0).choice([-2, -1, 1, 2], (32, 32))
    pixels = np.stack([band, 0 * band]).astype("int16")
    path = write_raster(
        tmp_path / "input.tif", pixels, "0", photometric="minisblack", planarconfig="separate"
    )
    restore_files(path, tmp_path / "output.tif", None, None, False)
    assert_array_equal(tifffile.imread(tmp_path / "output.tif") == 0, pixels == 0)


def test_rgb_pixel_is_nodata_only_if_all_channels_are(tmp_path):
    pixels = np.dstack([NOISY, NOISY.T, 0 * NOISY]).astype("uint16") * ~IS_NODATA[:, :, None]
    path = write_raster(tmp_path / "input.tif", pixels, "0", photometric="rgb")
    restore_files(path, tmp_path / "output.tif", SIGMA, None, False)
    output = tifffile.imread(tmp_path / "output.tif")
    assert not output[IS_NODATA].any()
    assert (output[:, :, 0] - CLEAN)[~IS_NODATA].std() < SIGMA / 2


@pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
def test_model_does_not_fit_the_nodata_value_and_writes_it_back(tmp_path):
    generator = np.random.default_rng(0)
    clean = generator.uniform(1, 2, (40, 1, 1)) * CLEAN[:6, :6]
    is_nodata = generator.random(clean.shape) < 0.05
    is_nodata[:, 0, 0] = is_nodata[7] = True
    path = write_raster(tmp_path / "input.tif", np.where(is_nodata, -9999, clean).astype("int16"), "-9999")
    lowdim.fit(path, "pca", 1).denoise(path, tmp_path / "output.tif")
    output = tifffile.imread(tmp_path / "output.tif")
    assert_array_equal(output == -9999, is_nodata)
    assert_allclose(output[~is_nodata], clean[~is_nodata], rtol=0.02)
