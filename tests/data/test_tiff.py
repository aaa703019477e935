"""TIFF files through `fit`, `denoise` and `denoise --model`, checked with tifffile and Pillow."""

import json
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import lowdim
from lowdim.cli.main import main
from lowdim.core.errors import DataWarning, InputError
from lowdim.data.codecs.choosing import open_rows
from lowdim.data.options import ReadOptions
from lowdim.data.write.image_transform import transform_image_file

GRAY = (np.add.outer(3 * np.arange(16), 2 * np.arange(24)) + 10).astype(np.uint8)
RGB = np.dstack([GRAY, 255 - GRAY, GRAY // 2])
STACK = np.stack([GRAY.astype(np.uint16) * (index + 1) for index in range(12)])
DTYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
LUT = (np.stack([np.zeros(256), np.arange(256), np.arange(256) // 2]) * 257).astype(np.uint16)


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_denoise(capsys):
    def run(arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["denoise", *arguments.split()])
        output, errors = capsys.readouterr()
        assert stopped.value.code == 0, errors
        return output

    return run


def read_rows(path="in.tif"):
    rows = open_rows(path, ReadOptions()).rows
    return rows.matrix().reshape(-1, *rows.layout.image_shape)


def copy_file(output="out.tif"):
    transform_image_file(Path("in.tif"), Path(output), lambda image, _: image)
    return output


def flip_file(output="out.tif"):
    """Flip each image vertically, and return the shapes of the images that were processed."""
    shapes = []

    def flip_image(image, _):
        shapes.append(image.shape)
        return image[::-1]

    transform_image_file(Path("in.tif"), Path(output), flip_image)
    return shapes


def read_with_pillow(path, mode=None):
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert(mode or image.mode))


def overwrite_tags(**values):
    with tifffile.TiffFile("in.tif", mode="r+") as file:
        for page in file.pages:
            for name, value in values.items():
                page.tags[name].overwrite(value)


def make_extreme_pixels(pixels, dtype):
    """Spread 8-bit `pixels` over the range of `dtype`."""
    if np.dtype(dtype).kind == "f":
        return (pixels / -7).astype(dtype)
    step = 2 ** (8 * np.dtype(dtype).itemsize - 8)
    return (pixels.astype(object) * step + np.iinfo(dtype).min).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", ["gray", "contig", "separate"])
def test_sample_types(dtype, layout):
    pixels = make_extreme_pixels(GRAY if layout == "gray" else RGB, dtype)
    stored = np.moveaxis(pixels, 2, 0) if layout == "separate" else pixels
    options = {} if layout == "gray" else {"photometric": "rgb", "planarconfig": layout}
    tifffile.imwrite("in.tif", stored, byteorder=">" if layout == "contig" else "<", **options)
    assert_array_equal(read_rows(), [pixels])
    assert_array_equal(tifffile.imread(copy_file()), stored, strict=True)
    assert_array_equal(np.load(copy_file("out.npy")), pixels, strict=True)


@pytest.mark.parametrize("dtype", ["i1", "u4", "i8", "u8", "f2", "f8"])
def test_denoising_lowers_the_error_in_any_dtype(run_denoise, rng, dtype):
    clean = make_extreme_pixels(GRAY + 50, dtype).astype(float)
    noisy = make_extreme_pixels(GRAY + rng.integers(40, 61, GRAY.shape), dtype)
    tifffile.imwrite("in.tif", noisy)
    run_denoise("in.tif -o out.tif")
    assert (denoised := tifffile.imread("out.tif")).dtype == dtype
    assert np.abs(denoised - clean).mean() < 0.6 * np.abs(noisy - clean).mean()


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzw", "predictor": True},
        {"compression": "packbits"},
        {"compression": "zstd", "tile": (16, 16)},
        {"bigtiff": True, "rowsperstrip": 5},
    ],
)
def test_storage_options(options):
    tifffile.imwrite("in.tif", RGB, **options)
    assert_array_equal(read_rows(), [RGB])
    assert_array_equal(tifffile.imread(copy_file()), RGB)


@pytest.mark.parametrize("bit_depth", [1, 2, 4, 12])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_packed_samples(bit_depth, photometric):
    maximum = 2**bit_depth - 1
    pixels = (GRAY.astype(int) * 37 % (maximum + 1)).astype({1: bool, 12: "u2"}.get(bit_depth, "u1"))
    tifffile.imwrite("in.tif", pixels, bitspersample=bit_depth, photometric=photometric)
    expected = maximum - pixels.astype(int) if photometric == "miniswhite" else pixels.astype(int)
    expected *= 255 // maximum if bit_depth < 8 else 1
    assert_array_equal(read_rows(), [expected])
    assert_array_equal(read_with_pillow(copy_file("out.png")), expected)
    with tifffile.TiffFile(copy_file()) as file:
        assert (file.pages[0].bitspersample, file.pages[0].photometric.name) == (
            bit_depth,
            photometric.upper(),
        )
        assert_array_equal(file.asarray(), pixels, strict=True)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("i2", -1), ("f4", 1)])
def test_white_is_zero(dtype, white):
    pixels = GRAY.astype(dtype)
    tifffile.imwrite("in.tif", pixels, photometric="miniswhite")
    assert_array_equal(read_rows(), [white - pixels])
    assert_array_equal(np.load(copy_file("out.npy")), white - pixels)
    with tifffile.TiffFile(copy_file()) as file:
        assert file.pages[0].photometric == tifffile.PHOTOMETRIC.MINISWHITE
        assert_array_equal(file.asarray(), pixels)


def test_white_is_zero_keeps_the_precision_of_small_floats():
    pixels = GRAY * np.float32(1e-12)
    tifffile.imwrite("in.tif", pixels, photometric="miniswhite")
    assert_allclose(tifffile.imread(copy_file()), pixels, rtol=1e-6)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[(mode, "tiff_lzw") for mode in ("P", "CMYK", "YCbCr", "LAB")],
        *[(mode, "jpeg") for mode in ("RGB", "YCbCr", "L", "CMYK")],
        ("1", "group4"),
        ("1", "group3"),
    ],
)
def test_color_spaces_match_pillow(mode, compression):
    Image.fromarray(RGB).convert(mode).save("in.tif", compression=compression)
    display_mode = "L" if mode in "1L" else "RGB"
    expected = read_with_pillow("in.tif", display_mode)
    assert_allclose(read_rows()[0], expected.astype(int), atol=2)
    for output in ("out.png", "out.tif"):
        assert_allclose(read_with_pillow(copy_file(output), display_mode), expected.astype(int), atol=2)
    with Image.open("out.tif") as image:
        assert (image.mode == "CMYK") == (mode == "CMYK")


def write_subsampled_ycbcr(data, tags):
    """Write `data` at offset 8, and an IFD for a 16 x 24 YCbCr image with 2 x 2 subsampling."""
    tags = {256: 24, 257: 16, 258: 8, 262: 6, 273: 8, 277: 3, 278: 16, 279: len(data)} | tags
    entries = [struct.pack("<HHII", code, 4, 1, value) for code, value in sorted(tags.items())]
    entries.append(struct.pack("<HHIHH", 530, 3, 2, 2, 2))
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    Path("in.tif").write_bytes(b"".join([header, data, struct.pack("<H", len(entries)), *entries, bytes(4)]))


@pytest.mark.parametrize(("orientation", "n_turns"), [(1, 0), (6, -1)])
def test_subsampled_lzw(orientation, n_turns):
    ycbcr = np.asarray(Image.fromarray(RGB).convert("YCbCr"))
    luma = [ycbcr[row::2, column::2, 0] for row in (0, 1) for column in (0, 1)]
    data = imagecodecs.lzw_encode(np.dstack([*luma, ycbcr[::2, ::2, 1:]]).tobytes())
    write_subsampled_ycbcr(data, {259: 5, 274: orientation})
    assert_allclose(tifffile.imread(copy_file()), np.rot90(RGB, n_turns).astype(int), atol=9)


def test_old_style_jpeg():
    Image.fromarray(RGB).save("in.jpg", quality=100)
    data = Path("in.jpg").read_bytes()
    n_header_bytes = data.index(b"\xff\xda") + 14  # the strip has only the entropy-coded data
    strip = {273: 8 + n_header_bytes, 279: len(data) - n_header_bytes}
    write_subsampled_ycbcr(data, {259: 6, 513: 8, 514: n_header_bytes} | strip)
    assert_allclose(read_rows()[0], RGB.astype(int), atol=6)


@pytest.mark.parametrize("kind", ["shaped", "imagej"])
def test_an_extracted_page_with_the_description_of_its_stack(kind):
    tifffile.imwrite("stack.tif", STACK, kind=kind)
    with tifffile.TiffFile("stack.tif") as file:
        Image.fromarray(STACK[3]).save("in.tif", description=file.pages[0].description)
    assert_array_equal(read_rows(), STACK[3:4])
    assert_array_equal(tifffile.imread(copy_file()), STACK[3])


def test_a_metamorph_stack_has_all_its_planes_after_one_page():
    plane_records = [(1, 2, 2451545, 0, 2451545, 0)] * 3  # Z distance, and the creation and edit times
    tags = [(33628, "I", 2, (0, 0), True), (33629, "2I", 9, np.ravel(plane_records).tolist(), True)]
    tifffile.imwrite("in.tif", STACK[:3], photometric="minisblack", truncate=True, extratags=tags)
    data = Path("in.tif").read_bytes().replace(b'{"shape"', b"plane 1 ")
    data = data.replace(struct.pack("<HHI", 33629, 5, 9), struct.pack("<HHI", 33629, 5, 3))
    Path("in.tif").write_bytes(data)
    assert_array_equal(read_rows(), STACK[:3])
    with tifffile.TiffFile(copy_file()) as file:
        assert file.series[0].axes == "ZYX"
        assert_array_equal(file.asarray(), STACK[:3])


def test_subsampled_jpeg_and_a_palette_stack():
    tifffile.imwrite("in.tif", RGB, compression="jpeg", compressionargs={"level": 100})
    assert_allclose(tifffile.imread(copy_file()), RGB.astype(int), atol=5)
    tifffile.imwrite("in.tif", np.stack([GRAY, GRAY + 1]), colormap=LUT, metadata={"axes": "TYX"})
    with tifffile.TiffFile(copy_file()) as file:
        assert file.series[0].axes == "TYXS"
        assert_array_equal(file.asarray(), (LUT.T // 257)[np.stack([GRAY, GRAY + 1])])


@pytest.mark.parametrize(
    ("photometric", "extra_samples", "expected_shapes"),
    [
        ("rgb", ["unassalpha"], [(16, 24, 4)]),
        ("rgb", ["unspecified"], [(16, 24, 3), (16, 24)]),
        ("rgb", ["unspecified", "unassalpha"], [(16, 24, 4), (16, 24)]),
        ("minisblack", ["unassalpha"], [(16, 24, 2)]),
        ("minisblack", ["unspecified"], [(16, 24)] * 2),
        ("minisblack", ["unspecified"] * 4, [(16, 24)] * 5),
        ("separated", [], [(16, 24)] * 4),
    ],
)
def test_only_a_tagged_sample_is_alpha(photometric, extra_samples, expected_shapes):
    n_samples = {"rgb": 3, "minisblack": 1, "separated": 4}[photometric] + len(extra_samples)
    pixels = np.dstack(STACK[:n_samples])
    options = {"photometric": photometric, "extrasamples": extra_samples or None, "planarconfig": "contig"}
    tifffile.imwrite("in.tif", pixels, **options)
    assert flip_file() == expected_shapes
    with tifffile.TiffFile("out.tif") as file:
        assert [each.name.lower() for each in file.pages[0].extrasamples] == extra_samples
        assert_array_equal(file.asarray(), pixels[::-1])


def test_associated_alpha():
    pixels = np.dstack([RGB // 2, np.full_like(GRAY, 128)])
    tifffile.imwrite("in.tif", pixels, extrasamples=["assocalpha"])
    assert_array_equal(tifffile.imread(copy_file()), pixels)
    assert_allclose(read_with_pillow(copy_file("out.png"))[:, :, :3], RGB.astype(int), atol=2)
    assert_allclose(read_rows()[0], RGB // 2 + 127.0, atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(orientation):
    tifffile.imwrite("in.tif", RGB, resolution=(100, 200), extratags=[(274, "H", 1, orientation, False)])
    expected = read_with_pillow("in.tif")
    assert_array_equal(read_rows(), [expected])
    assert_array_equal(read_with_pillow(copy_file()), expected)
    with tifffile.TiffFile("out.tif") as file:
        assert_array_equal(file.asarray(), expected)
        assert file.pages[0].resolution == ((100, 200) if orientation < 5 else (200, 100))


@pytest.mark.parametrize(
    ("axes", "shape", "options"),
    [
        ("TZCYX", (2, 3, 2), {"kind": "imagej"}),
        ("TZCYX", (2, 3, 2), {"kind": "imagej", "truncate": True, "byteorder": ">"}),
        ("CTZYX", (2, 3, 2), {"kind": "ome", "photometric": "minisblack"}),
        ("ZCYX", (3, 4), {"photometric": "minisblack", "compression": "zlib"}),
        ("ZCYX", (3, 4), {"photometric": "rgb", "planarconfig": "separate"}),
        ("ZCYX", (6, 2), {"photometric": "minisblack", "planarconfig": "separate"}),
        ("ZYX", (12,), {"truncate": True}),
        ("ZYX", (12,), {"volumetric": True, "tile": (16, 16, 16)}),
        ("ZYXC", (6, 2), {}),
    ],
)
def test_every_page_and_channel_of_a_stack_is_processed(axes, shape, options):
    stack = STACK.reshape(*shape, *GRAY.shape)
    stack = np.moveaxis(stack, 1, 3) if axes.endswith("C") else stack
    tifffile.imwrite("in.tif", stack, metadata={"axes": axes}, **options)
    assert_array_equal(read_rows(), STACK)
    assert flip_file() == flip_file("out.npy") == [GRAY.shape] * 12
    expected = np.flip(stack, axes.index("Y"))
    assert_array_equal(np.load("out.npy"), expected, strict=True)
    with tifffile.TiffFile("out.tif") as file:
        assert [series.axes for series in file.series] == [axes]
        assert_array_equal(file.asarray(), expected, strict=True)
    with pytest.raises(InputError, match=r"stack of 12 .*out\.png can hold only one"):
        copy_file("out.png")


@pytest.mark.parametrize("kind", ["generic", "shaped", "ome"])
def test_pages_of_different_shapes_keep_their_order(kind):
    images = [GRAY, RGB[:8], GRAY[::2, ::2], STACK[5], GRAY + 1]
    with tifffile.TiffWriter("in.tif", kind=kind) as writer:
        for image in images:
            writer.write(image)
    flip_file()
    with tifffile.TiffFile("in.tif") as before, tifffile.TiffFile("out.tif") as after:
        assert [each.shape for each in after.series] == [each.shape for each in before.series]
        for page, image in zip(after.pages, images, strict=True):
            assert_array_equal(page.asarray(), image[::-1], strict=True)
    with pytest.raises(InputError, match="differ in shape or dtype"):
        copy_file("out.npy")


def test_a_thumbnail_and_a_mask_are_not_rows():
    with tifffile.TiffWriter("in.tif", kind="generic") as writer:
        writer.write(GRAY)
        writer.write(GRAY > 50, photometric="mask", subfiletype=4)
        writer.write(GRAY[::2, ::2], subfiletype=1)
    assert_array_equal(read_rows(), [GRAY])
    with pytest.warns(DataWarning, match="thumbnails"):
        assert flip_file() == [GRAY.shape]
    assert_array_equal(tifffile.imread("out.tif", key=1), GRAY > 50)


def test_imagej_metadata_is_kept(run_denoise):
    metadata = {"axes": "TZCYX", "spacing": 0.7, "unit": "um", "finterval": 2.5, "Info": "µ"}
    metadata |= {
        "Labels": ["DAPI", "GFP"] * 6,
        "LUTs": [(LUT // 257).astype("u1")] * 2,
        "Ranges": (0, 9, 1, 8),
    }
    stack = STACK.reshape(2, 3, 2, *GRAY.shape)
    tifffile.imwrite("in.tif", stack, kind="imagej", resolution=(1 / 0.13, 1 / 0.21), metadata=metadata)
    result = json.loads(run_denoise("in.tif -o out.tif --sigma 0 --json"))["images"][0]
    assert (result["shape"], result["n_images"]) == (list(stack.shape), 12)
    with tifffile.TiffFile("in.tif") as before, tifffile.TiffFile("out.tif") as after:
        np.testing.assert_equal(after.imagej_metadata, before.imagej_metadata)
        assert after.series[0].coord_scales == before.series[0].coord_scales
        assert after.pages[0].resolutionunit == before.pages[0].resolutionunit


def test_an_imagej_lut_is_not_applied_to_the_intensities():
    tifffile.imwrite("in.tif", GRAY, kind="imagej", colormap=LUT)
    assert flip_file() == [GRAY.shape]
    with tifffile.TiffFile("out.tif") as file:
        assert_array_equal(file.pages[0].colormap, LUT)
        assert_array_equal(file.asarray(), GRAY[::-1])
    assert_array_equal(read_with_pillow(copy_file("out.png")), read_with_pillow("in.tif", "RGB"))


def test_ome_and_geotiff_metadata_is_kept():
    metadata = {
        "axes": "CYX",
        "PhysicalSizeX": 0.2,
        "PhysicalSizeXUnit": "µm",
        "Channel": {"Name": ["é", "b"]},
    }
    tags = [(33550, "d", 3, (30.0, 30.0, 0.0), True)]
    tifffile.imwrite("in.tif", STACK[:2], kind="ome", metadata=metadata, extratags=tags)
    with tifffile.TiffFile("in.tif") as before, tifffile.TiffFile(copy_file()) as after:
        assert after.ome_metadata == before.ome_metadata
        assert after.pages[0].tags[33550].value == (30, 30, 0)


def test_a_mask_applies_to_every_page_or_to_one_each(run_denoise):
    missing = np.zeros((2, *GRAY.shape), bool)
    missing[0, 5, 5] = missing[1, 9, 9] = True
    tifffile.imwrite("in.tif", STACK[:2] * ~missing)
    tifffile.imwrite("one.tif", missing.any(axis=0), photometric="minisblack")
    tifffile.imwrite("each.tif", missing, photometric="minisblack")
    assert "filled 4 pixels" in run_denoise("in.tif -o out.tif --mask one.tif")
    assert "filled 2 pixels" in run_denoise("in.tif -o out.tif --mask each.tif --report report.html")
    assert_allclose(tifffile.imread("out.tif"), STACK[:2].astype(int), atol=2)


def test_each_page_is_a_labeled_row():
    Path("in").mkdir()
    tifffile.imwrite("in/a.tif", STACK[:2])
    tifffile.imwrite("in/b.tif", STACK[2])
    model = lowdim.fit("in", "pca", 1)
    model.encode("in", "codes.csv")
    assert model.encode("in").select(["file", "page"]).to_pydict() == {
        "file": ["a.tif", "a.tif", "b.tif"],
        "page": [1, 2, 1],
    }
    model.decode("codes.csv", "out")
    assert_array_equal(read_with_pillow("out/a-2.png"), STACK[1])


@pytest.fixture
def model():
    """A model of 16-bit images of 16 x 24 that reproduces any multiple of GRAY."""
    return lowdim.fit(STACK * 20, "pca", 1)


@pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
def test_a_model_keeps_each_size_dtype_and_name(model):
    large = np.asarray(Image.fromarray(GRAY).resize((50, 37), Image.Resampling.BILINEAR))
    images = {
        "gray.png": large,
        "small.TIF": GRAY[::2, ::2].astype(np.uint16) * 100,
        "float.tiff": large * np.float32(50),
        "color.png": np.dstack([large + 9, large - 5, large, np.full_like(large, 255)]),
    }
    Path("in").mkdir()
    for name, pixels in images.items():
        Image.fromarray(pixels).save(f"in/{name}")
    assert model.denoise("in", "out") == 4
    for name, pixels in images.items():
        restored = read_with_pillow(f"out/{name}")
        assert (restored.shape, restored.dtype) == (pixels.shape, pixels.dtype)
        assert_allclose(restored, pixels.astype(float), atol=0.05 * pixels.max())
    model.denoise("in/gray.png", "one.npy")
    assert_array_equal(np.load("one.npy"), read_with_pillow("out/gray.png"), strict=True)


@pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
def test_a_model_denoises_a_stack(model, rng):
    clean = (STACK * 20).repeat(2, axis=1).repeat(2, axis=2).reshape(6, 2, 32, 48)
    noisy = (clean + rng.normal(0, 300, clean.shape)).clip(0).astype(np.uint16)
    tifffile.imwrite("in.tif", noisy, kind="imagej", metadata={"axes": "ZCYX", "spacing": 3.0})
    assert model.denoise("in.tif", "out.tif") == 12
    with tifffile.TiffFile("out.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["spacing"]) == ("ZCYX", 3.0)
        assert np.abs(file.asarray() - clean.astype(float)).mean() < 130  # the noise alone gives 240


@pytest.mark.parametrize(
    ("pixels", "tags", "cause"),
    [
        (GRAY.astype(np.complex64), {}, "complex samples"),
        (GRAY, {"Compression": 32909}, "Compression=32909"),
        (GRAY, {"Compression": 4242}, "Compression=4242"),
        (GRAY, {"PhotometricInterpretation": 32803}, "CFA"),
    ],
)
def test_an_unsupported_tiff_is_not_called_damaged(pixels, tags, cause):
    tifffile.imwrite("in.tif", pixels)
    overwrite_tags(**tags)
    for read in (read_rows, copy_file):
        with pytest.raises(InputError, match=cause) as raised:
            read()
        assert "damaged" not in str(raised.value)


def test_other_unsupported_images_are_not_called_damaged():
    Image.fromarray(GRAY).save("12-bit.jpg")
    data = Path("12-bit.jpg").read_bytes()
    Path("12-bit.jpg").write_bytes(data.replace(b"\xff\xc0\x00\x0b\x08", b"\xff\xc1\x00\x0b\x0c"))
    Image.fromarray(GRAY).save("netpbm.png", "PPM")
    for name, cause in [("12-bit.jpg", "12-bit layers"), ("netpbm.png", "is not a PNG")]:
        with pytest.raises(InputError, match=cause) as raised:
            read_rows(name)
        assert "damaged" not in str(raised.value)


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "lzw"}, {"truncate": True}, {"kind": "ome"}, {"kind": "imagej", "truncate": True}],
)
@pytest.mark.parametrize("fraction", [0.3, 0.9])
def test_a_truncated_stack_is_an_error(options, fraction, caplog):
    tifffile.imwrite("in.tif", STACK, **options)
    data = Path("in.tif").read_bytes()
    Path("in.tif").write_bytes(data[: int(fraction * len(data))])
    for read in (read_rows, copy_file):
        with pytest.raises(InputError, match=r"Cannot read in\.tif"):
            read()
    assert not caplog.records
    assert not Path("out.tif").exists()


@pytest.mark.parametrize(("side", "n_pages"), [(60_000, 1), (11_000, 12)])
def test_a_small_file_cannot_declare_vast_images(side, n_pages):
    tifffile.imwrite("in.tif", STACK[:n_pages] * 0, kind="generic", compression="zlib")
    overwrite_tags(ImageWidth=side, ImageLength=side)
    for read in (read_rows, copy_file):
        with pytest.raises(InputError, match="over the limit"):
            read()


def test_a_circular_page_chain_is_an_error():
    tifffile.imwrite("in.tif", GRAY, kind="generic", byteorder="<")
    data = bytearray(Path("in.tif").read_bytes())
    struct.pack_into("<I", data, 10 + 12 * data[8], 8)
    Path("in.tif").write_bytes(data)
    with pytest.raises(InputError, match="circular"):
        read_rows()
