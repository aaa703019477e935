import subprocess
import sys

import pytest

pytest.importorskip("resource")


@pytest.mark.parametrize("n_seeds", [3, pytest.param(300, marks=pytest.mark.full)])
def test_any_input_gives_a_result_or_a_lowdim_error(tmp_path, request, n_seeds):
    command = [sys.executable, "-m", "tests.fuzz.fuzz_script", tmp_path, str(n_seeds)]
    result = subprocess.run(command, capture_output=True, errors="replace", cwd=request.config.rootpath)
    assert result.stdout.splitlines()[-1:] == ["survived"], result.stderr
