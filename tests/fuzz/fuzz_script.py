"""Damaged inputs, one after another, under a cap on memory and time: FOLDER SEEDS.

Each case is named as it starts, so the last line says what crashed or hung. Its file is left in FOLDER.
"""

import faulthandler
import resource
import sys
import warnings
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from random import Random

import numpy as np

import lowdim
from lowdim.cli.arguments import parse_settings
from lowdim.data.write.image_transform import transform_image_file
from tests.forms import code_matrix
from tests.fuzz.damage import CELLS, damaged, restructured
from tests.fuzz.samples import write_samples
from tests.saved_models.examples import FITS, find_saved_file, results

_SECONDS, _MOST_BYTES = 60, 2**32  # for one case; the bytes count what is only reserved too
_OUTPUTS = ("csv", "csv", "parquet", "jsonl", "xlsx")
_OPTIONS = [("transpose", True), ("header", False), ("header", True), ("skip_rows", 2), ("decimal", ",")]
_OPTIONS += [("missing", "0"), ("day_first", False), ("categorical", "3"), ("columns", "1,2,3")]
_OPTIONS += [("scale", "counts"), ("scale", "columns"), ("group", "2"), ("delimiter", "space")]


def use_data(path, model, random):
    """Encode with a model of the good file, then fit afresh and go there and back through files."""
    codes, back = (path.parents[1] / f"{name}.{random.choice(_OUTPUTS)}" for name in ("codes", "back"))
    data = path.parent if path.stem == "image" else path
    with suppress(lowdim.LowdimError):
        found = model.encode(data)
        assert np.isfinite(found if isinstance(found, np.ndarray) else code_matrix(found)).all()
    if path.stem == "image":
        with suppress(lowdim.LowdimError):
            output = path.parents[1] / f"copy.{random.choice(['tif', 'npy', 'png'])}"
            transform_image_file(path, output, lambda image, position: image)
    options = dict(random.sample(_OPTIONS, random.choice([0, 0, 1, 2])))
    lowdim.fit(data, "pca", 1, **options).save(saved := path.parents[1] / "fitted.lowdim")
    try:
        model = lowdim.load(saved)
    except lowdim.LowdimError as error:
        raise AssertionError("A model that was just saved does not open.") from error
    model.encode(data, codes)
    model.decode(codes, back)


def fuzz_file(path, good, fitted, random):
    is_signal = path.stem == "signal"
    path.write_bytes(good)
    model = None if is_signal else fitted()
    path.write_bytes(damaged(good, random))
    if is_signal:
        lowdim.separate(path, path.parents[1] / f"sources{random.choice([path.suffix, '.csv'])}")
    else:
        use_data(path, model, random)


def fuzz_model(folder, random):
    good, path = find_saved_file(name := random.choice(list(FITS))), folder / "damaged.lowdim"
    is_by_bytes = random.random() < 0.5
    path.write_bytes(
        damaged(good.read_bytes(), random) if is_by_bytes else restructured(good, random, is_forged=False)
    )
    found = results(lowdim.load(path), FITS[name][1])
    np.testing.assert_allclose(found, np.loadtxt(good.with_suffix(".txt")), rtol=1e-4, atol=1e-4)


def fuzz_forged_model(folder, random):
    good = find_saved_file(random.choice(list(FITS)))
    (folder / "forged.lowdim").write_bytes(restructured(good, random, is_forged=True))
    lowdim.load(folder / "forged.lowdim")


def fuzz_settings(random):
    for _ in range(20):
        words = random.choices([*CELLS, *"=,()[]{}-+'", "{[]}", "-" * 9999], k=random.randint(0, 4))
        assert "name" in parse_settings(["name=" + "".join(words)])


def cases(folder):
    found = {"settings": fuzz_settings}
    found |= {"model": partial(fuzz_model, folder), "forged model": partial(fuzz_forged_model, folder)}
    for kind, path in write_samples(folder).items():
        fitted = cache(partial(lowdim.fit, path.parent if path.stem == "image" else path, "pca", 1))
        found[kind] = partial(fuzz_file, path, path.read_bytes(), fitted)
    return found


def run(case, name):
    faulthandler.dump_traceback_later(_SECONDS, exit=True)
    with warnings.catch_warnings(action="ignore"), suppress(lowdim.LowdimError):
        warnings.filterwarnings("error", category=RuntimeWarning, module="lowdim.data")  # such as an overflow
        case(Random(name))


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))


if __name__ == "__main__":
    folder, n_seeds = sys.argv[1:]
    cap_memory()
    every = cases(Path(folder))
    for seed in range(int(n_seeds)):
        for kind, case in every.items():
            print(name := f"{kind} {seed}", flush=True)
            run(case, name)
    print("survived")
