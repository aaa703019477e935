import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim.independent.deep import learning, memory
from lowdim.independent.deep.stages import plan_stages
from tests.reference import curved


def bars(count, seed=0):
    """One of four bars in noise, and which it is."""
    generator = np.random.default_rng(seed)
    kinds, images = generator.integers(4, size=count), generator.normal(0, 0.3, (count, 10, 10))
    for image, kind, shift in zip(images, kinds, generator.integers(2, size=count), strict=True):
        (image.T if kind % 2 else image)[1 + kind // 2 * 5 + shift :][:2] += 1
    return images.astype(np.float32), kinds


@pytest.mark.parametrize("joint", [False, True])
def test_training_makes_units_that_pick_out_kinds(joint):
    (train, _), (test, kinds) = bars(640), bars(400, seed=1)
    untrained = lowdim.DeepRICA(16, joint=joint, max_epochs=0).fit(train)
    trained = lowdim.DeepRICA(16, joint=joint, max_epochs=3).fit(train)

    def accuracy(model):
        return np.mean([found.balanced_accuracy for found in lowdim.best_units(model, test, kinds).values()])

    assert sum(trained.objectives_) < 0.8 * sum(untrained.objectives_)
    assert accuracy(trained) > accuracy(untrained) + 0.2
    assert trained.variance_explained(test) > 0.4


def test_flat_rows_can_be_decoded():
    assert lowdim.DeepRICA(max_epochs=3).fit(curved(600)).variance_explained(curved(100, seed=5)) > 0.8


@pytest.mark.parametrize("shape", [(1,), (300,), (1, 1), (2, 3), (1, 40), (9, 31, 3), (3, 12, 7), (5, 5, 7)])
def test_any_shape_trains(shape, rng):
    X = rng.integers(256, size=(20, *shape), dtype=np.uint8)
    model = lowdim.DeepRICA(5, max_epochs=1).fit(X)
    assert model.transform(X).shape == (20, 5)
    assert np.isfinite(back := model.reconstruct(X)).all()
    assert back.shape == X.shape


def test_default_fields_reach_every_edge():
    for height in [*range(1, 70), 200, 1024]:
        for stage in plan_stages("auto", (height, 33, 3), None):
            for length, field, stride in zip(stage.inputs, stage.field, stage.stride, strict=False):
                assert (length - field) % stride == 0
                assert stride <= field <= length


def test_images_may_be_flat_or_channels_first(rng):
    X = rng.random((30, 6, 7, 3))
    codes = lowdim.DeepRICA(max_epochs=0).fit_transform(X)
    assert_allclose(lowdim.DeepRICA(max_epochs=0).fit_transform(np.moveaxis(X, 3, 1)), codes, atol=1e-5)
    assert_array_equal(
        lowdim.DeepRICA(max_epochs=0, image_shape=(6, 7, 3)).fit_transform(X.reshape(30, -1)), codes
    )


def test_equal_rows_and_a_glitch_give_finite_codes():
    same = np.full((20, 6, 6), 7.0)
    assert_allclose(lowdim.DeepRICA(max_epochs=1).fit(same).reconstruct(same), same)
    X = bars(100)[0]
    X[3] *= 1e5
    model, fresh = lowdim.DeepRICA(max_epochs=1).fit(X), bars(100, seed=1)[0]
    assert model.transform(X).std(axis=0).min() > 0.01
    assert np.mean((model.reconstruct(fresh) - fresh) ** 2) < fresh.var(axis=0).mean()
    assert_allclose(lowdim.as_module(model)(torch.tensor(fresh)).detach(), model.transform(fresh), atol=1e-3)


def test_lighting_moves_only_the_unit_of_brightness(rng):
    X = bars(100)[0] + rng.normal(0, 3, (100, 1, 1))
    model = lowdim.DeepRICA(6, max_epochs=0).fit(X)
    change = model.transform(X + 2) - model.transform(X)
    assert_allclose(change, np.tile([0, 0, 0, 0, 0, 2 / model.retina_.unit], (100, 1)), atol=1e-9)
    assert model.variance_explained(X) > 0.95
    assert_allclose(model._unit_slopes(X[:2].reshape(2, -1), 5), 1 / (100 * model.retina_.unit))


def test_the_retina_evens_out_contrast_within_an_image(rng):
    X = rng.normal(size=(50, 24, 24)) * np.repeat([1, 4], 12)
    retina = lowdim.DeepRICA(max_epochs=0).fit(X).retina_
    maps = retina.maps(retina.standardised(X.reshape(50, -1)))
    assert maps[:, -6:].std() < 2 * maps[:, :6].std()
    assert 0.5 < maps.square().mean() < 1


def test_the_papers_size_is_counted_and_refused_without_allocating(monkeypatch):
    paper = lowdim.DeepRICA(stages="paper")
    assert paper.count_weights() == 8 * 18 * 18 * (184**2 * 3 + 160**2 * 8 + 136**2 * 8)
    monkeypatch.setattr(memory, "host_bytes", lambda: 4e9)
    with pytest.raises(lowdim.InputError, match=r"1,177,638,912 weights needs .* GB .* n_regions"):
        paper.fit(np.zeros((2, 200, 200, 3), np.uint8))


def test_a_network_too_large_to_copy_trains_alike_and_reports_divergence(monkeypatch):
    X = bars(64)[0]
    expected = lowdim.DeepRICA(max_epochs=2).fit_transform(X)
    monkeypatch.setattr(learning, "MOST_COPIED", 0)
    assert_array_equal(lowdim.DeepRICA(max_epochs=2).fit_transform(X), expected)
    with pytest.raises(lowdim.InputError, match="Lower learning_rate"):
        lowdim.DeepRICA(max_epochs=4, learning_rate=1e20).fit(X)


@pytest.mark.filterwarnings("ignore:Resumed")
@pytest.mark.parametrize("joint", [False, True])
def test_a_broken_fit_resumes_exactly(joint, tmp_path, monkeypatch):
    X, step, steps = bars(64)[0], learning.Learning.step, []
    model = lowdim.DeepRICA(joint=joint, max_epochs=2 + 4 * joint, batch_size=32)
    expected = model.fit_transform(X)

    def failing(*arguments):
        steps.append(None)
        if len(steps) == 7:
            raise OSError
        return step(*arguments)

    monkeypatch.setattr(learning.Learning, "step", failing)
    with pytest.raises(OSError), lowdim.checkpoints(tmp_path / "saved", every=1e-9):  # noqa: PT011
        model.fit(X)
    with lowdim.checkpoints(tmp_path / "saved"):
        assert_array_equal(model.fit_transform(X), expected)
    assert len(steps) == 12 + 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stages": "paper"}, "Stage 1 gets 10 x 10"),
        ({"stages": "huge"}, "stages must be"),
        ({"stages": [{"size": 3}]}, "no setting 'size'"),
        ({"stages": [{"field": 0}]}, "field must be"),
        ({"stages": [{"field": 10, "pool": 4, "norm": 1}], "n_components": 9}, "has 8 units"),
        ({"n_regions": 2}, "torchrun"),
        ({"image_shape": (3, 3)}, "does not match"),
        ({"image_shape": 100}, "image_shape must be"),
        ({"pooling_weight": -1}, "pooling_weight must be"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(lowdim.InputError, match=message):
        lowdim.DeepRICA(**settings).fit(bars(8)[0])
