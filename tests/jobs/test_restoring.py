import json
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageCms, ImageDraw, ImageOps
from scipy import sparse
from threadpoolctl import threadpool_limits

import lowdim
from lowdim import InputError, denoise_image, inpaint_image
from lowdim.cli.main import main
from lowdim.core.progress import Progress
from lowdim.data.read.photos import Photo, read_photo
from lowdim.data.write.photos import write_photo
from lowdim.jobs.restoring import denoising, patches
from lowdim.jobs.restoring.smooth_fill import fill_smoothly
from tests.forms import orders

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def scene(height=48, width=48, colour=False):
    """A slope, a disc and stripes, between 50 and 210."""
    y, x = np.mgrid[:height, :width]
    grey = 90 + 20 * y / height + 60 * (np.hypot(y - 20, x - 16) < 10) + 40 * np.sin(x + y / 2) * (x > 28)
    return np.dstack([grey, 0.8 * grey + 20, 240 - 0.9 * grey]) if colour else grey


def noisy(clean, sigma=20):
    return clean + np.random.default_rng(1).normal(0, sigma, clean.shape)


def eight_bit(values):
    return values.round().clip(0, 255).astype(np.uint8)


def distance(image, clean):
    return np.sqrt(np.mean((np.asarray(image, float) - clean) ** 2))


def measured(image):
    return denoising.denoised(image, None, Progress("", False))[1]


def test_the_weighted_mean_of_patches_matches_a_plain_loop(rng):
    plane, shape = rng.normal(size=(13, 17)), (8, 5)
    corners = patches.grid(plane, shape, 2, (1, 0))
    total, weights = np.zeros((2, 13, 17))
    for top, left in corners:
        area = np.s_[top : top + 8, left : left + 5]
        patch = plane[area] - plane[area].mean()
        total[area] += patch.std() * (patch**3 + plane[area].mean())
        weights[area] += patch.std()
    found = patches.averaged(lambda block: (block**3, block.std(axis=1)), [plane], corners, shape)
    assert_allclose(found, total / weights, atol=1e-4)


@pytest.mark.parametrize("size", [(8, 8), (9, 8), (8, 30), (21, 14)])
@pytest.mark.parametrize("colour", [0, 1])
def test_half_of_the_patches_cover_every_pixel(rng, size, colour):
    plane = rng.normal(size=size)
    corners = patches.chequered(plane, (8, 8), colour)
    found = patches.averaged(lambda block: (block, np.ones(len(block))), [plane], corners, (8, 8))
    assert_allclose(found, plane, atol=1e-5)


def test_atoms_learned_from_the_image_beat_cosines(monkeypatch):
    learned = distance(denoise_image(noisy(clean := scene(96, 96)), 20), clean)
    monkeypatch.setattr(denoising, "_STEPS", 0)
    assert learned < 0.95 * distance(denoise_image(noisy(clean), 20), clean)


def test_the_smooth_fill_continues_a_slope():
    slope = np.add.outer(np.arange(41), 2 * np.arange(37)).astype(np.float32)
    plane, missing = slope.copy(), np.zeros(slope.shape, bool)
    missing[12:22, 12:26] = True
    fill_smoothly(plane, missing)
    assert_allclose(plane, slope, atol=0.5)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("sigma", [None, 20])
def test_noise_is_removed(colour, sigma):
    clean = scene(64, 64, colour)
    assert distance(denoise_image(noisy(clean), sigma), clean) < 7


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        ("u2", 200, 5000),
        (">i2", 50, -9000),
        ("f4", 1e-24, 0),
        ("f4", 1e20, 0),
        ("f8", 1, 1e12),
        ("f2", 0.01, 0),
    ],
)
def test_units_and_types_do_not_matter(dtype, scale, offset):
    image = noisy(scene())
    stored = (image * scale + offset).astype(dtype)
    before, result = stored.copy(), denoise_image(stored)
    assert result.dtype == stored.dtype
    assert_array_equal(stored, before)
    assert distance((result.astype(float) - offset) / scale, denoise_image(image)) < 0.5


@pytest.mark.parametrize("sigma", [3, 40])
def test_the_noise_is_measured_beside_a_blank_border(sigma):
    assert measured(np.pad(noisy(scene(), sigma), 12, constant_values=100)) == pytest.approx(sigma, rel=0.1)


def test_clipped_noise_leaves_black_black():
    clean = np.pad(scene(), ((0, 0), (0, 24)))
    image = eight_bit(noisy(clean, 25))
    assert measured(image) == pytest.approx(25, rel=0.1)
    assert denoise_image(image)[:, 56:].mean() < 3  # the noisy pixels there average 10


def test_clean_images_stay_as_they_are():
    page = Image.new("L", (96, 48), 240)
    ImageDraw.Draw(page).multiline_text((2, 2), "Pack my box with\nfive dozen jugs\nof liquor", 20)
    assert_array_equal(denoise_image(page), page)
    assert distance(denoise_image(eight_bit(scene())), scene()) < 0.6
    assert_array_equal(denoise_image(np.full((20, 20), 7.5), 3), 7.5)
    assert_array_equal(denoise_image(noisy(scene()), 0), noisy(scene()))


def test_a_small_sigma_changes_little(rng):
    texture = rng.normal(0, 50, (32, 32))
    assert distance(denoise_image(texture, 1), texture) < 1


def test_alpha_is_kept_and_grey_saved_as_colour_stays_grey(rng):
    grey, alpha = eight_bit(noisy(scene())), rng.integers(256, size=(48, 48), dtype=np.uint8)
    expected = denoise_image(grey, 20)
    for count in (1, 3):
        result = denoise_image(np.dstack([grey] * count + [alpha]), 20)
        assert_array_equal(result, np.dstack([expected] * count + [alpha]))


@pytest.mark.parametrize("shape", [(1, 300), (300, 1), (5, 5), (2, 3, 3), (9, 9, 1)])
def test_strips_and_tiny_images(shape):
    image = noisy(np.full(shape, 100.0))
    assert distance(denoise_image(image, 20 if image.size < 64 else None), 100) < distance(image, 100)
    image[0, 0] = np.nan
    assert np.nanmin(image) <= inpaint_image(image).min() <= inpaint_image(image).max() <= np.nanmax(image)


def test_tiles_threads_and_the_stride_change_little(monkeypatch):
    image = noisy(scene())
    gaps = np.where(np.random.default_rng(0).random(image.shape) < 0.3, np.nan, scene())
    whole = denoise_image(image), inpaint_image(gaps)
    monkeypatch.setattr(patches, "_TILE_SIDE", 16)
    with threadpool_limits(2):
        assert distance(denoise_image(image), whole[0]) < 0.2
        assert distance(inpaint_image(gaps), whole[1]) < 0.2
    monkeypatch.setattr(denoising, "_DENSE_PIXELS", 100)
    assert distance(denoise_image(image), scene()) < 1.1 * distance(whole[0], scene())


@pytest.mark.parametrize("colour", [False, True])
def test_gaps_are_filled_whatever_they_held(rng, colour):
    clean = scene(colour=colour)
    missing = rng.random(clean.shape) < 0.5
    result = inpaint_image(np.where(missing, np.inf, clean), missing)
    assert_array_equal(result[~missing], clean[~missing])
    smooth = np.atleast_3d(clean).transpose(2, 0, 1).astype(np.float32, order="C")
    for plane, gaps in zip(smooth, np.atleast_3d(missing).transpose(2, 0, 1), strict=True):
        fill_smoothly(plane, gaps.copy())
    assert distance(result, clean) < 0.9 * distance(smooth.transpose(1, 2, 0).squeeze(), clean)
    assert_array_equal(inpaint_image(np.where(missing, np.nan, clean)), result)
    assert_array_equal(inpaint_image(np.ma.array(clean, mask=missing)), result)


def test_stripes_cross_a_scratch_and_a_wide_hole_stays_calm():
    clean, missing = eight_bit(scene(80, 64)), np.zeros((80, 64), bool)
    missing[40:42] = missing[52:76, :24] = True
    result = inpaint_image(clean * ~missing, missing)
    assert result.dtype == np.uint8
    assert distance(result[missing], clean[missing]) < 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: denoise_image(np.zeros((3, 20, 20))), "channels last"),
        (lambda: denoise_image("photo.png"), "lowdim denoise"),
        (lambda: denoise_image(np.eye(4)), "Give sigma"),
        (lambda: denoise_image(scene(), -1), "sigma must be"),
        (lambda: denoise_image([[1, np.nan]]), "inpaint_image"),
        (lambda: inpaint_image(scene(), np.ones((4, 4), bool)), "same height and width"),
        (lambda: inpaint_image(scene(), np.ones((48, 48), bool)), "Every pixel"),
        (lambda: inpaint_image(eight_bit(scene())), "Give the mask"),
        (lambda: inpaint_image([[1, np.nan, np.inf]]), "infinite"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(eight_bit(noisy(scene()))).save("grey.png")

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(["denoise", *line.split()])
        return stopped.value.code, *capsys.readouterr()

    return run


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = orientation, "Ada"
    return exif


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 4), ("u2", 1), ("u2", 3), ("u2", 4)])
def test_files_keep_their_depth_alpha_and_profile(run, suffix, dtype, channels):
    pixels = noisy(np.dstack([scene(20, 30, True), scene(20, 30)]), 5) * (1 if dtype == "u1" else 257)
    pixels = pixels[:, :, :channels].squeeze().astype(dtype)
    write_photo(Photo(pixels, PROFILE, dpi=(300, 300)), Path(f"in.{suffix}"))
    assert run(f"in.{suffix} -o out.{suffix}")[0] == 0
    written = imagecodecs.imread(f"out.{suffix}")
    assert written.dtype == dtype
    assert_array_equal(written, denoise_image(pixels))
    with Image.open(f"out.{suffix}") as image:
        assert image.info["icc_profile"] == PROFILE
        assert tuple(map(float, image.info["dpi"])) == pytest.approx((300, 300), abs=0.01)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_colour_is_turned_as_pillow_turns_it(tmp_path, rng, orientation):
    pixels = rng.integers(65536, size=(3, 5, 3), dtype=np.uint16)
    write_photo(Photo(pixels, None, turned(orientation).tobytes()), tmp_path / "deep.png")
    with Image.open(tmp_path / "deep.png") as image:
        assert_array_equal(read_photo(tmp_path / "deep.png").pixels >> 8, ImageOps.exif_transpose(image))


def test_a_photo_comes_out_upright_with_its_other_tags(run):
    Image.fromarray(eight_bit(scene(20, 30, True))).save("in.jpg", exif=turned(6))
    assert run("in.jpg -o out.jpg")[0] == 0
    with Image.open("out.jpg") as image:
        assert (image.size, dict(image.getexif())) == ((20, 30), {ExifTags.Base.Artist: "Ada"})


def test_a_folder_is_written_whole_or_not_at_all(run):
    Path("in/sub").mkdir(parents=True)
    Path("grey.png").rename("in/sub/a.png")
    Image.fromarray(noisy(scene(), 5).astype(np.float32)).save("in/b.tif")
    images = json.loads(run("in -o out --json")[1])["images"]
    assert [Path(image["output"]) for image in images] == [Path("out/b.tif"), Path("out/sub/a.png")]
    assert [image["sigma"] for image in images] == pytest.approx([5, 20], rel=0.1)
    assert_array_equal(imagecodecs.imread("out/sub/a.png"), denoise_image(eight_bit(noisy(scene()))))
    assert "already holds images" in run("in -o in")[2]
    assert "Give -o a folder" in run("in -o one.png")[2]
    Path("in/z.png").write_text("not an image")
    assert "z.png" in run("in -o again")[2]
    assert not Path("again").exists()


def test_a_mask_or_nan_fills_gaps(run):
    missing, image = np.eye(48, dtype=bool), eight_bit(noisy(scene()))
    Image.fromarray(missing).save("mask.png")
    Image.fromarray(np.dstack([0 * image, 255 * missing.astype(np.uint8)])).save("layer.png")
    filled = inpaint_image(image, missing)
    assert "filled 48 pixels" in run("grey.png -o out.png --mask mask.png")[1]
    assert_array_equal(imagecodecs.imread("out.png"), filled)
    run("grey.png -o out.npy --mask layer.png --sigma 20")
    assert_array_equal(np.load("out.npy"), denoise_image(filled, 20))
    np.save("gaps.npy", np.where(missing, np.nan, scene()))
    run("gaps.npy -o out.npy")
    assert_array_equal(np.load("out.npy"), inpaint_image(scene(), missing))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("grey.png -o grey.png", "would replace"),
        ("grey.png -o out.csv", "End it in .png"),
        ("deep.png -o out.jpg", "cannot hold uint16"),
        ("orders.csv -o out.csv", "lowdim fit"),
        ("stack.npy -o out.npy", "lowdim fit"),
        ("absent.png -o out.png", "does not exist"),
        ("grey.png -o out.png --mask deep.png", "same height and width"),
        ("grey.png -o out.png --image-size 8", "only with --model"),
        ("grey.png -o out.png --model stack.npy --sigma 2", "do not apply"),
    ],
)
def test_the_command_refuses_by_name(run, line, message):
    Image.fromarray(scene(9, 9).astype(np.uint16)).save("deep.png")
    orders().to_csv("orders.csv", index=False)
    np.save("stack.npy", np.zeros((5, 9, 9)))
    code, _, errors = run(line)
    assert code == 1
    assert message in errors
    assert not list(Path().glob("out*"))


@pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
def test_a_model_denoises_a_table_and_keeps_its_other_columns(run):
    table = orders()
    model = lowdim.fit(table, "pca", 2)
    expected = model.decode(model.encode(table))
    pd.testing.assert_frame_equal(model.denoise(table), expected)
    model.save("m.lowdim")
    table.to_parquet("orders.parquet")
    assert run("orders.parquet -o out.parquet --model m.lowdim")[0] == 0
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected)


def test_an_estimator_denoises_arrays_and_images(run, rng):
    images = eight_bit(noisy(rng.uniform(0.5, 1, (30, 1, 1)) * scene()))
    rows = images.reshape(30, -1)
    pca = lowdim.PCA(1).fit(rows)
    pca.save("pca.lowdim")
    lowdim.fit(images, "pca", 1).save("m.lowdim")
    np.save("stack.npy", images)
    assert run("stack.npy -o out.npy --model pca.lowdim")[0] == 0
    assert_allclose(np.load("out.npy"), pca.reconstruct(rows), atol=1e-3)
    assert run("grey.png -o out.png --model m.lowdim")[0] == run("grey.png -o out --model m.lowdim")[0] == 0
    assert_array_equal(imagecodecs.imread("out.png"), imagecodecs.imread("out/grey.png"))
    assert distance(imagecodecs.imread("out.png"), scene()) < 10
    assert "several rows" in run("stack.npy -o many.png --model m.lowdim")[2]
    assert_allclose(lowdim.Model.of(pca).denoise(sparse.csr_array(rows)), pca.reconstruct(rows), atol=1e-2)


def test_faint_noise_in_busy_detail_is_still_lowered(rng):
    waves = rng.normal(size=(12, 2)) @ np.indices((64, 64)).reshape(2, -1)
    clean = 20 * np.sin(waves).sum(axis=0).reshape(64, 64)
    noisy = clean + rng.normal(0, 2, clean.shape)
    assert (denoise_image(noisy, 2) - clean).std() < (noisy - clean).std()
