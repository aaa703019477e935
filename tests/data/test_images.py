import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lowdim
from lowdim.cli.arguments import check_outputs
from lowdim.cli.main import main
from lowdim.core.errors import DataWarning, InputError
from lowdim.data.codecs.choosing import open_rows
from lowdim.data.options import ReadOptions

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
COLOUR = np.dstack([GREY, 255 - GREY, GREY // 2])
DEEP = GREY.astype(np.uint16) * 257 + 1


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, image=GREY, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(name, **options)
    return name


def with_palette(colours):
    image = Image.frombytes("P", (6, 4), bytes(range(24)))
    image.putpalette(colours.tobytes())
    return image


def read(data, model=None, **options):
    rows = open_rows(data, ReadOptions(**options), model and model.codec).rows
    return rows.matrix().reshape(-1, *rows.layout.image_shape)


def labels(data):
    return open_rows(data, ReadOptions()).labels.to_pydict()


def shown(name):
    with Image.open(name) as image:
        return np.asarray(image)


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def fitted(image=GREY):
    """A model that rebuilds its three images exactly."""
    for name, values in {"a.png": image, "cats/b.tif": image[::-1], "cats/c.png": image // 2}.items():
        save(f"in/{name}", values)
    return lowdim.fit("in", "pca", 2)


def test_order_names_and_skipped_files():
    for shade, name in enumerate(["2.PNG", "10.png", "a/deep/x.bmp", "a/y.Tiff", "B/z.gif"]):
        save(f"in/{name}", GREY + shade)
    for name in (".hidden.png", ".cache/a.png", "__MACOSX/a.png"):
        save(f"in/{name}")
    Path("in/Thumbs.db").write_text("x")
    Path("in/a/README").touch()
    Path("in/a/circle").symlink_to("..")
    with pytest.warns(DataWarning, match="skipped 2 files.*'a/README', 'Thumbs.db'") as notes:
        data = open_rows("in", ReadOptions())
    assert len(notes) == 1
    assert data.labels.to_pydict() == {
        "file": ["2.PNG", "10.png", "a/deep/x.bmp", "a/y.Tiff", "B/z.gif"],
        "folder": [None, None, "a/deep", "a", "B"],
    }
    assert data.rows.layout.image_shape == (4, 6)
    assert_array_equal(data.rows.matrix(), [GREY.ravel() + shade for shade in range(5)])


def test_globs_lists_and_single_files():
    for name in ("a/1.png", "a/2.bmp", "b/1.png", "__MACOSX/1.png"):
        save(f"in/{name}")
    assert labels("in/**/*.png") == {"file": ["a/1.png", "b/1.png"], "folder": ["a", "b"]}
    assert labels("in/*") == labels("in/**") == labels("in")
    assert labels("in/a/2.bmp") == {"file": ["2.bmp"]}
    assert labels(["in/b", Path("in/a/1.png")])["file"] == ["b/1.png", "a/1.png"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf8():
    save(os.fsdecode(b"in/caf\xe9.png"))
    assert labels("in") == {"file": ["caf\ufffd.png"]}


def test_shards_come_before_images():
    save("in/plot.png")
    np.save("in/part.npy", np.ones((3, 2)))
    with pytest.warns(DataWarning, match="not its images"):
        assert open_rows("in", ReadOptions()).rows.shape == (3, 2)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        *[(name, COLOUR, COLOUR) for name in ("a.png", "a.bmp", "a.tif", "a.webp", "a.gif")],
        *[(name, with_palette(COLOUR), COLOUR) for name in ("p.png", "p.bmp", "p.tif")],
        *[(name, with_palette(np.dstack([GREY] * 3)), GREY) for name in ("g.png", "g.bmp", "g.tif", "g.gif")],
        ("cmyk.tif", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
        ("bits.png", GREY > 100, (GREY > 100) * 255),
        ("deep.png", DEEP, DEEP),
        ("deep.tif", DEEP.astype(">u2"), DEEP),
        ("float.tif", GREY / np.float32(-7), GREY / np.float32(-7)),
        ("alpha.png", np.dstack([0 * COLOUR, GREY]), np.dstack([255 - GREY] * 3)),
        ("grey-alpha.png", np.dstack([0 * GREY, GREY]), 255 - GREY),
    ],
)
def test_pixel_values(name, image, expected):
    assert_array_equal(read(save(name, image, lossless=True)), [expected])


@pytest.mark.parametrize(("image", "white"), [(GREY, 255), (DEEP, 65535)])
def test_a_transparent_shade_is_white(image, white):
    pixels = read(save("a.png", image, transparency=int(image[0, 1])))
    assert pixels[0, 0, :3].tolist() == [image[0, 0], white, image[0, 2]]


def test_sixteen_bit_colour_is_scaled_not_clipped():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    lines = b"".join(b"\0" + line.tobytes() for line in (COLOUR.astype(int) * 257).astype(">u2"))
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 6, 4, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(lines),
        b"IEND",
    ]
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    assert_array_equal(read("a.png"), [COLOUR])


def test_cmyk_jpeg():
    red = Image.new("CMYK", (8, 8), (0, 255, 255, 0))
    assert_allclose(read(save("a.jpg", red))[0, 0, 0], [255, 0, 0], atol=2)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_exif_orientation(name, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = np.atleast_3d(
        read(save(name, exif=exif, lossless=True, **{"quality": 100} if "jpg" in name else {}))[0]
    )
    assert_allclose(pixels[..., 0], np.rot90(GREY, turns), atol=2)


def test_mixed_depths_and_channels():
    save("in/1.png", COLOUR)
    save("in/2.png", DEEP)
    with pytest.warns(DataWarning, match="1 image on the scale from 0 to 65535"):
        assert_array_equal(read("in"), [COLOUR.astype(int) * 257, np.dstack([DEEP] * 3)])
    save("in/3.tif", GREY.astype(np.float32))
    with pytest.raises(InputError, match=r"3\.tif has floating-point"):
        read("in")


def test_only_the_first_frame():
    save("a.gif", save_all=True, append_images=[Image.fromarray(GREY + 1)])
    with pytest.warns(DataWarning, match="first frame"):
        assert_array_equal(read("a.gif"), [GREY])


def test_sizes():
    save("in/1.png")
    save("in/2.png")
    save("in/3.png", np.full((9, 5), 7, np.uint8))
    with pytest.warns(DataWarning, match="resized 1 image of 9 x 5 to 4 x 6"):
        assert_array_equal(read("in"), [GREY, GREY, np.full((4, 6), 7)])
    for size, shape in [(3, (3, 3)), ("3", (3, 3)), ("2x5", (2, 5)), ((2, 5), (2, 5))]:
        assert read("in", image_size=size).shape == (3, *shape)
    for size in (0, "big", "3x", 2.5, (1, 2, 3), True):
        with pytest.raises(InputError, match="image_size must be"):
            read("in", image_size=size)


def test_a_large_photo_is_brought_down():
    save("a.jpg", np.repeat([[0] * 600 + [200] * 600], 900, axis=0).astype(np.uint8))
    with pytest.warns(DataWarning, match="900 x 1200 to 111 x 148.*--image-size"):
        assert_allclose(read("a.jpg")[0, 50, [0, 70, 78, 147]], [0, 0, 200, 200], atol=2)


def test_a_big_folder_stays_on_disk(monkeypatch):
    monkeypatch.setattr("lowdim.core.spool._MEMORY_BYTES", 100)
    images = np.random.default_rng(0).integers(256, size=(70, 4, 6), dtype=np.uint8)
    for index, image in enumerate(images):
        save(f"in/{index}.png", image)
    assert not open_rows("in", ReadOptions()).rows.source.in_memory
    assert_array_equal(read("in"), images)
    model = lowdim.fit("in", "pca", 2)
    assert_allclose(model.encode("in")["code_0"], model.encode(images)[:, 0], atol=1e-3)


@pytest.mark.parametrize("name", ["b.png", "b.jpg", "b.bmp", "b.gif", "b.tif", "b.webp"])
@pytest.mark.parametrize("share", [0, 0.01, 0.7])
def test_a_damaged_image_is_named(name, share):
    noise = np.random.default_rng(0).integers(256, size=(40, 40), dtype=np.uint8)
    save("in/a.png", noise)
    path = Path(save(f"in/{name}", noise))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read("in")


def test_a_folder_without_images():
    Path("in").mkdir()
    with pytest.raises(InputError, match="The folder in has no images"):
        read("in")


@pytest.mark.parametrize("side", [12_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side):
    file = bytearray(Path(save("a.png", COLOUR)).read_bytes())
    file[16:24] = struct.pack(">II", side, side)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    Path("a.png").write_bytes(file)
    with pytest.raises(InputError, match=r"a\.png has .* over the limit"):
        read("a.png")
    with pytest.raises(InputError, match=r"--image-size has .* over the limit"):
        read(save("b.png", COLOUR), image_size=side)


def test_new_images_are_brought_to_the_model():
    fitted(DEEP).save("m.lowdim")
    model = lowdim.load("m.lowdim")
    with pytest.warns(DataWarning) as notes:
        pixels = read(save("new.png", np.full((9, 9, 3), 100, np.uint8)), model)
    assert len(notes) == 3
    assert_array_equal(pixels, np.full((1, 4, 6), 25700))
    with pytest.raises(InputError, match="takes images of 4 x 6"):
        model.encode("new.png", image_size=9)


def test_a_model_of_arrays_reads_and_writes_image_files():
    stack = np.moveaxis([COLOUR, COLOUR[::-1], COLOUR // 2], 3, 1) / 255
    model = lowdim.fit(stack, "pca", 2)
    with pytest.warns(DataWarning, match="from 0 to 1"):
        assert_allclose(read(save("a.png", COLOUR), model), stack[:1], atol=1e-6)
    model.decode(model.encode(stack), "out")
    assert files_in("out") == ["000001.png", "000002.png", "000003.png"]
    assert_array_equal(shown("out/000001.png"), COLOUR)


@pytest.mark.parametrize("image", [GREY, COLOUR, DEEP])
@pytest.mark.parametrize("codes", ["codes.csv", "codes.parquet"])
def test_the_commands_give_the_images_back(image, codes):
    fitted(image)
    Path("out").mkdir()
    for line in (
        "fit in/ --method pca --dim 2 --image-size 4x6 --exclude file,folder -o m.lowdim",
        f"encode m.lowdim in -o {codes}",
        f"decode m.lowdim {codes} -o out/",
    ):
        with pytest.raises(SystemExit, match="0"):
            main(line.split())
    assert files_in("out") == ["a.png", "cats/b.png", "cats/c.png"]
    assert_array_equal(shown("out/cats/b.png"), image[::-1])


def test_names_stay_inside_and_apart(tmp_path):
    model = fitted()
    Path("out").mkdir()
    Path("out/notes").write_text("mine")
    Path("out/link").symlink_to(tmp_path / "in/cats/absent")
    written = {
        "../up.png": "up.png",
        "/root.png": "root.png",
        "C:\\..\\win.jpg": "C_/win.png",
        "x.jpg": "x.png",
        "x.png": "x-2.png",
        "X.gif": "X-3.png",
        "x.png/y": "x.png-4/y.png",
        "notes/n.png": "notes-2/n.png",
        "link/l.png": "link-2/l.png",
        "..": "000010.png",
        None: "000011.png",
        "nul.png": "_nul.png",
        "é" * 300: "é" * 120 + ".png",
    }
    zeros = np.zeros(len(written))
    with pytest.warns(DataWarning, match="changed 11 names"):
        model.decode(pa.table({"file": list(written), "code_0": zeros, "code_1": zeros}), "out")
    assert files_in("out") == sorted([*written.values(), "notes"])
    assert Path("out/notes").read_text() == "mine"
    assert sorted(os.listdir()) == ["in", "out"]


def test_the_header_of_the_codes_may_change_case():
    fitted().decode(pa.table({"File": ["x.jpg"], "Code_0": [0.0], "Code_1": [0.0]}), "out")
    assert files_in("out") == ["x.png"]


def test_refused_outputs_change_nothing():
    model = fitted()
    codes = model.encode("in")
    Path("plain").write_text("mine")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    for call, message in [
        (lambda: model.decode(codes, "in"), "already holds images"),
        (lambda: model.decode(codes, "plain"), "it is a file"),
        (lambda: model.decode(np.zeros((1, 5)), "out"), "5 columns of codes"),
        (lambda: model.encode("in", "out"), "Only decoded images go in a folder"),
        (lambda: check_outputs([Path("in/cats/c.png")], ["in"]), "would replace"),
        (lambda: check_outputs([Path("in")], ["in"]), "is a folder"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_a_failed_decode_leaves_no_folder(monkeypatch):
    model = fitted()
    monkeypatch.setattr(Image.Image, "save", lambda *_: Path("absent/file").touch())
    with pytest.raises(InputError, match="Cannot write out"):
        model.decode(np.zeros((2, 2)), "out")
    assert not Path("out").exists()


def test_pillow_is_not_loaded_for_other_data():
    script = (
        "import sys, lowdim.data.codecs.choosing, lowdim.data.write.files; assert 'PIL' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
