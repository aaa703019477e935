import numpy as np
import pytest

from lowdim.core.spool import Spool


@pytest.mark.parametrize("memory_bytes", [100, 2**30])
@pytest.mark.parametrize("step", [1, 7, 1500])
def test_take_returns_the_requested_rows(rng, memory_bytes, step):
    values = rng.normal(size=(10_000, 5))
    spool = Spool(5, values.dtype, memory_bytes)
    for block in np.array_split(values, 3):
        spool.append(block)
    indices = np.arange(3, len(values), step)
    np.testing.assert_array_equal(spool.take(indices), values[indices])
