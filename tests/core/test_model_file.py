import json
import pickle

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from numpy.testing import assert_array_equal

import lowdim
from lowdim.core import model_file
from tests.saved_models.examples import find_saved_file


@pytest.fixture
def saved(tmp_path, rng):
    pca = lowdim.PCA(2).fit(rng.normal(size=(30, 4)))
    pca.components_ = np.asfortranarray(pca.components_)
    pca.save(tmp_path / "model")
    return pca, tmp_path / "model"


def rewrite(path, **changes):
    tensors = safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    metadata |= {key: change(metadata[key]) for key, change in changes.items()}
    metadata["checksum"] = model_file._checksum(metadata["model"], tensors)
    path.write_bytes(safetensors.numpy.save(tensors, metadata))


def test_arrays_in_any_order_come_back(saved):
    assert_array_equal(lowdim.load(saved[1]).components_, saved[0].components_)


def test_no_changed_or_missing_byte_changes_the_model_in_silence(saved):
    pca, path = saved
    good = path.read_bytes()
    for position in range(0, len(good), 11):
        for damaged in (
            good[:position],
            good[:position] + bytes([good[position] ^ 1]) + good[position + 1 :],
        ):
            path.write_bytes(damaged)
            try:
                loaded = lowdim.load(path)
            except lowdim.LowdimError:
                continue
            assert_array_equal(loaded.transform(np.eye(4)), pca.transform(np.eye(4)))


def test_a_newer_format_is_refused(saved):
    rewrite(saved[1], format_version=lambda version: str(int(version) + 1))
    with pytest.raises(lowdim.ModelFileError, match="Upgrade lowdim"):
        lowdim.load(saved[1])


def test_atoms_that_do_not_fit_the_rows_never_reach_a_compiled_loop(tmp_path):
    model = lowdim.load(find_saved_file("ksvd"))
    model.components_ = model.components_[:, ::2]
    model.save(tmp_path / "model")
    with pytest.raises(lowdim.ModelFileError, match="atoms do not fit"):
        lowdim.load(tmp_path / "model")


def test_a_file_cannot_name_code(saved):
    rewrite(saved[1], model=lambda tree: json.dumps(json.loads(tree) | {"class": "subprocess.Popen"}))
    with pytest.raises(lowdim.ModelFileError, match=r"subprocess\.Popen"):
        lowdim.load(saved[1])


@pytest.mark.parametrize(
    "content", [pickle.dumps([1]), b"a,b\n1,2\n", safetensors.numpy.save({"w": np.ones(2)})]
)
def test_foreign_files(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(lowdim.ModelFileError, match="not a lowdim model"):
        lowdim.load(tmp_path / "file")


def test_big_endian_arrays_come_back(tmp_path, rng):
    pca = lowdim.PCA(2).fit(rng.normal(size=(30, 3)))
    pca.mean_ = pca.mean_.astype(">f8")
    pca.save(tmp_path / "model")
    assert_array_equal(lowdim.load(tmp_path / "model").mean_, pca.mean_)
