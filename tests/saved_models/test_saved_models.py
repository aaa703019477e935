import re

import numpy as np
import pandas as pd
import pytest
import safetensors

import lowdim
from lowdim.api.loading import _MODULES
from lowdim.data.codecs.base import Codec
from tests.saved_models.examples import FITS, TABLE, find_saved_file, results


@pytest.mark.parametrize("name", FITS)
def test_a_saved_file_gives_what_it_gave(name):
    found = results(lowdim.load(find_saved_file(name)), FITS[name][1])
    np.testing.assert_allclose(
        found, np.loadtxt(find_saved_file(name).with_suffix(".txt")), rtol=1e-4, atol=1e-4
    )


def test_a_saved_codec_gives_its_table_back():
    model, table = lowdim.load(find_saved_file("lossless-table")), TABLE.dropna().astype({"kind": object})
    pd.testing.assert_frame_equal(model.decode(model.encode(table)), table)


def test_every_class_that_a_file_may_name_is_in_a_saved_file():
    """To add one, name a fit in examples.py and run that."""
    saved = set()
    for name in FITS:
        with safetensors.safe_open(find_saved_file(name), "numpy") as file:
            saved.update(re.findall(r'"class": ?"(\w+)"', file.metadata()["model"]))
    assert saved == _MODULES.keys()
    assert {each.__name__ for each in _last_subclasses(Codec)} <= saved


def _last_subclasses(base):
    assert lowdim.Model  # which imports every codec
    return [last for each in base.__subclasses__() for last in _last_subclasses(each)] or [base]
