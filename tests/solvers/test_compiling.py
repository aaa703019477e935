import importlib.util
import sys

import numba
import pytest
from numba.misc.appdirs import AppDirs

from lowdim.solvers import compiling

SOURCE = """
from lowdim.solvers.compiling import compiled

@compiled
def scaled(number):
    return factor * number
"""


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """Imports a kernel afresh, with a value that comes from outside its file."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(AppDirs, "user_cache_dir", str(tmp_path / "home" / "cache"))
    (path := tmp_path / "kernels.py").write_text(SOURCE)

    def load(factor):
        spec = importlib.util.spec_from_file_location("kernels", path)
        monkeypatch.setitem(sys.modules, "kernels", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        module.factor = factor
        return module.scaled

    return load


def test_a_kernel_runs_where_no_folder_can_be_written(kernel, tmp_path):
    for name in ("__pycache__", "home"):  # a file in a folder's place stops an administrator too
        (tmp_path / name).touch()
    assert kernel(2)(3) == 6
    assert not list(tmp_path.rglob("*.nbi"))


def test_kernels_are_cached_until_the_version_changes(kernel, monkeypatch):
    assert [kernel(factor)(3) for factor in (2, 5)] == [6, 6]
    monkeypatch.setattr(compiling, "__version__", "99.0")
    assert kernel(5)(3) == 15
