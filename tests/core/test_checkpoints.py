import os
import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import lowdim
from lowdim.cli.main import main
from lowdim.core import checkpointing
from lowdim.core.batches import Batches
from tests.reference import as_double, curved

X = curved(320)
TOKENS = np.random.default_rng(0).integers(20, size=(60, 1)) + np.arange(12)
FITS = [
    (lowdim.Autoencoder(2, max_epochs=6, init="random"), X),
    (lowdim.DenoisingAutoencoder(2, max_epochs=6), X),
    (lowdim.SparseAutoencoder(24, max_epochs=6), X),
    (lowdim.SparseAutoencoder(24, bottleneck="kl", max_epochs=6), X),
    (lowdim.VAE(2, max_epochs=6), X),
    (lowdim.StackedAutoencoder(2, hidden=8, max_epochs=2), X),
    (lowdim.MaskedAutoencoder(2, max_epochs=4), X),
    (lowdim.MaskedAutoencoder(4, max_epochs=12, vocabulary_size=32), TOKENS),
    (lowdim.RBM(30, max_epochs=6), X),
    (lowdim.DBM(3, hidden=5, max_epochs=2), X > 0),
    (lowdim.GAN(2, max_epochs=3), X),
    (lowdim.RICA(16, pooling="groups", pool_size=2, max_epochs=5), X),
    (lowdim.DictionaryLearning(8, max_epochs=30, n_nonzero_coefs=2), X),
    (lowdim.KSVD(8, n_nonzero_coefs=2, max_iter=8), X),
]
pytestmark = pytest.mark.filterwarnings("ignore:Resumed from step")


class Killed(BaseException):
    pass


class Steps:
    """Counts batches, and calls `act` in place of batch number `at`."""

    def __init__(self, monkeypatch):
        self.count, self.at, self.act, plain = 0, None, self.kill, Batches.__next__

        def counted(batches):
            self.count += 1
            if self.count == self.at:
                self.act()
            return plain(batches)

        monkeypatch.setattr(Batches, "__next__", counted)

    def kill(self):
        raise Killed

    def press_ctrl_c(self):
        signal.raise_signal(signal.SIGINT)


@pytest.fixture
def steps(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # a checkpoint at every step
    # A job that was started in the background ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield Steps(monkeypatch)
    signal.signal(signal.SIGINT, before)


def fit_in(folder, estimator, data, every=1e-9):
    with lowdim.checkpoints(folder, every):
        return clone(estimator).fit(data)


@pytest.mark.parametrize(("estimator", "data"), FITS, ids=[repr(pair[0]) for pair in FITS])
def test_a_killed_fit_resumes_to_the_same_model(estimator, data, steps, tmp_path):
    expected, n_steps = as_double(clone(estimator).fit(data).transform(data)), steps.count
    steps.count = 0
    for steps.at in (n_steps // 3, 5 * n_steps // 6):
        with pytest.raises(Killed):
            fit_in(tmp_path / "saved", estimator, data)
    assert_array_equal(as_double(fit_in(tmp_path / "saved", estimator, data).transform(data)), expected)
    assert steps.count == n_steps + 2  # no step was taken twice
    assert not (tmp_path / "saved").exists()


def killed(folder, steps, estimator, data=X, at=20):
    steps.count, steps.at = 0, at
    with pytest.raises(Killed):
        fit_in(folder, estimator, data)
    steps.count, steps.at = 0, None


VAE = lowdim.VAE(2, max_epochs=5)


def test_other_settings_or_data_start_again(steps, tmp_path):
    killed(tmp_path / "a", steps, VAE)
    other = clone(VAE).set_params(beta=1.0001)
    with pytest.warns(lowdim.DataWarning, match="of other data or settings"):
        fitted = fit_in(tmp_path / "a", other, X)
    assert_array_equal(fitted.transform(X), other.fit(X).transform(X))
    killed(tmp_path / "a", steps, VAE)
    with pytest.warns(lowdim.DataWarning, match="of other data"):
        fitted = fit_in(tmp_path / "a", VAE, X**2)
    assert_array_equal(fitted.transform(X), clone(VAE).fit(X**2).transform(X))


def test_a_damaged_checkpoint_gives_way_to_the_one_before(steps, tmp_path):
    killed(tmp_path, steps, VAE)
    (tmp_path / "mine.txt").write_text("kept")
    newest = max(
        tmp_path.glob("*.checkpoint"),
        key=lambda path: checkpointing.model_file.load(path, lambda _: checkpointing.Snapshot, {}).number,
    )
    newest.write_bytes(newest.read_bytes()[:-9])
    with pytest.warns(lowdim.DataWarning, match="damaged|Resumed from step 18"):
        fitted = fit_in(tmp_path, VAE, X)
    assert steps.count == fitted.n_iter_ - 18
    assert_array_equal(fitted.transform(X), clone(VAE).fit(X).transform(X))
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_a_fit_against_the_clock_resumes_too(steps, tmp_path):
    timed = lowdim.StackedAutoencoder(2, hidden=8, max_epochs=2, max_time=600)
    killed(tmp_path, steps, timed, at=25)
    assert fit_in(tmp_path, timed, X).n_iter_ == steps.count + 24


def test_a_short_fit_writes_nothing_and_a_bad_folder_loses_nothing(steps, tmp_path):
    with lowdim.checkpoints(tmp_path / "saved"):
        expected = clone(VAE).fit(X).transform(X)
        assert not (tmp_path / "saved").exists()
    (tmp_path / "file").touch()
    with pytest.warns(lowdim.DataWarning, match="goes on without a checkpoint"):
        assert_array_equal(fit_in(tmp_path / "file" / "saved", VAE, X).transform(X), expected)


def test_ctrl_c_leaves_the_best_weights_so_far(steps):
    steps.at, steps.act = 60, steps.press_ctrl_c
    estimator = lowdim.Autoencoder(2, max_epochs=500, init="random")
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(X)
    assert estimator.n_iter_ == steps.count == 60
    assert estimator.variance_explained(X) > 0.6
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

    steps.at += 30
    with pytest.warns(UserWarning, match="cut short"):
        assert lowdim.fit(X, "vae", 2).estimator.n_iter_ == 30


def test_a_second_ctrl_c_aborts(steps):
    steps.at, steps.act = 5, lambda: (steps.press_ctrl_c(), steps.press_ctrl_c())
    with pytest.raises(KeyboardInterrupt):
        lowdim.fit(X, "vae", 2)


def test_the_command_keeps_a_model_on_ctrl_c_and_then_resumes(steps, tmp_path, capsys):
    def run(output):
        with pytest.raises(SystemExit) as ending:
            main(
                [
                    "fit",
                    str(tmp_path / "x.npy"),
                    "--method=vae",
                    "--dim=2",
                    "--set=max_epochs=9",
                    "-o",
                    str(output),
                ]
            )
        return ending.value.code

    np.save(tmp_path / "x.npy", X)
    assert run(tmp_path / "whole.lowdim") == 0
    n_steps, steps.act, output = steps.count, steps.press_ctrl_c, tmp_path / "m.lowdim"
    for steps.at in (n_steps + 10, n_steps + 30):
        assert run(output) == 130
    assert lowdim.load(output).estimator.n_iter_ == 10
    assert lowdim.load(tmp_path / "m-interrupted-1.lowdim").estimator.n_iter_ == 30
    assert run(output) == 0
    assert steps.count == 2 * n_steps
    assert "Resumed from step 30" in capsys.readouterr().err
    assert_array_equal(lowdim.load(output).encode(X), lowdim.load(tmp_path / "whole.lowdim").encode(X))
    assert not (tmp_path / "m.lowdim.checkpoints").exists()


def test_an_interrupted_comparison_replaces_nothing(steps, tmp_path):
    np.save(tmp_path / "x.npy", X)
    (output := tmp_path / "m.lowdim").write_text("mine")
    steps.at, steps.act = 5, steps.press_ctrl_c
    with pytest.raises(SystemExit, match="130"):
        main(
            [
                "compare",
                str(tmp_path / "x.npy"),
                "--dim=2",
                "--methods=pca,autoencoder,vae",
                "-o",
                str(output),
            ]
        )
    assert output.read_text() == "mine"
    assert list(lowdim.load(tmp_path / "m-interrupted-1.lowdim").summary.failures) == ["vae"]
