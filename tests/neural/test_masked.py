import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import lowdim
from lowdim import InputError, MaskedAutoencoder
from lowdim.core.layout import PADDING, ColumnGroup, Layout
from lowdim.core.rows import Rows
from lowdim.neural.masked.documents import Documents, as_token_rows, padded
from lowdim.neural.masked.layers import Attention, Recurrence
from lowdim.neural.masked.patches import Patches
from lowdim.neural.masked.settling import Settler
from lowdim.neural.masked.token_training import CrossEntropy
from lowdim.neural.parts.networks import seeded
from tests.reference import curved


def cycles(count, seed):
    """Documents that count round 0 to 9, or round 10 to 19."""
    generator = np.random.default_rng(seed)
    shapes = generator.integers([0, 5], [10, 17], size=(count, 2))
    return [((start + np.arange(n)) % 10 + row % 2 * 10).tolist() for row, (start, n) in enumerate(shapes)]


def blobs(count, seed):
    y, x = np.random.default_rng(seed).uniform(0, 8, size=(2, count, 1, 1))
    return np.exp(-((np.arange(8)[:, None] - y) ** 2 + (np.arange(8) - x) ** 2) / 6).astype("f4")


TEXTS, NEW = cycles(200, 0), cycles(30, 1)
IDS = padded(NEW, PADDING, np.int32)


@pytest.fixture(scope="module", params=["transformer", "lstm"])
def reader(request):
    settings = {"network": request.param, "hidden": (24, 16), "window": 16, "max_epochs": 10}
    return MaskedAutoencoder(3, **settings).fit(TEXTS)


@pytest.fixture(scope="module")
def painter():
    return MaskedAutoencoder(2, patch_size=4, max_epochs=20, batch_size=64).fit(blobs(800, 0))


def test_hidden_tokens_are_learned(reader):
    nats, unigram, count = reader.masked_losses(NEW).sum(axis=0)
    assert unigram / count == pytest.approx(np.log(20), abs=0.05)
    assert reader.score(NEW) == -nats / count > -0.5
    hidden = np.broadcast_to(np.arange(IDS.shape[1]) == 2, IDS.shape)
    assert_array_equal(reader.fill(np.where(hidden, 0, IDS), hidden), IDS)
    assert reader.fill([[3, 0, 5], []], [[False, True, False], []]) == [[3, 4, 5], []]


def test_embeddings_tell_topics_apart(reader):
    first = reader.transform(NEW)[:, 0]
    assert first[::2].min() > first[1::2].max() or first[::2].max() < first[1::2].min()


def test_a_row_does_not_depend_on_its_batch_or_padding(reader):
    rows = [*NEW[:5], [], NEW[0] * 9]
    for method in (reader.transform, reader.masked_losses):
        together = method(padded(rows, PADDING, np.int64))
        assert_allclose(np.concatenate([method([row]) for row in rows]), together, atol=1e-4)
        assert not together[5].any()


def test_losses_are_those_of_the_candidates_and_the_hidden_ids_do_not_leak(reader):
    long = (np.arange(75) % 10)[None]
    hidden = Documents.read(as_token_rows(long), 20).scoring_mask()[None]
    ids, chances = reader.candidates(np.where(hidden, 17, long), hidden, 20)
    assert_allclose(chances.sum(axis=1), 1, rtol=1e-5)
    assert (np.diff(chances) <= 0).all()
    nats, unigram = (
        -np.log(p).sum() for p in (chances[ids == long[hidden, None]], reader.mean_[long[hidden]])
    )
    assert_allclose(reader.masked_losses(long), [[nats, unigram, 11]], atol=1e-4)


def test_the_end_of_a_long_document_counts(reader):
    start = list(range(10)) * 4
    first, second = reader.transform([[*start, 1, 2, 3], [*start, 11, 12, 13]])
    assert abs(first - second).max() > 0.01


def test_a_token_model_is_saved(reader, tmp_path):
    reader.save(tmp_path / "model")
    for copy in (lowdim.load(tmp_path / "model"), pickle.loads(pickle.dumps(reader))):
        assert_array_equal(copy.transform(NEW), reader.transform(NEW))
        assert copy.score(NEW) == reader.score(NEW)


def test_all_forms_of_ids_give_one_fit_and_leave_global_state_alone():
    rows = Rows.of(IDS, layout=Layout((ColumnGroup("token", IDS.shape[1], 20),)))
    before = torch.get_rng_state()
    forms = [(NEW, None), (IDS, 20), (torch.tensor(IDS), 20), (pd.Series(NEW), 20), (rows, None)]
    first, *others = (
        MaskedAutoencoder(hidden=8, vocabulary_size=size, max_epochs=1).fit_transform(data)
        for data, size in forms
    )
    assert first.shape == (30, 8)
    assert all(np.array_equal(first, other) for other in others)
    assert torch.equal(before, torch.get_rng_state())


def test_the_untrained_network_is_the_unigram_model():
    model = MaskedAutoencoder(200, vocabulary_size=25, max_epochs=0).fit([[3, 3, 4]])
    losses = model.masked_losses([[24, 3], [4]])
    assert_allclose(losses[:, 0], losses[:, 1], rtol=1e-5)
    assert model.n_iter_ == 0
    assert model.transform(NEW).shape == (30, 200)


def test_windows_cover_every_token_and_batches_waste_little():
    lengths = np.random.default_rng(0).integers(0, 300, 2000)
    documents = Documents(np.arange(lengths.sum()), lengths.cumsum() - lengths, lengths)
    batches = [batch.matrix(documents.ids, -1) for batch in documents.windows(64).by_length(1024)]
    cells = np.concatenate([batch.ravel() for batch in batches])
    assert_array_equal(np.sort(cells[cells >= 0]), documents.ids)
    assert all(batch.size <= 1024 and batch.shape[1] <= 64 for batch in batches)
    assert (cells < 0).mean() < 0.05


def test_cross_entropy_matches_torch():
    logits = torch.tensor(np.random.default_rng(0).normal(size=(4, 7)), requires_grad=True)
    rows, truth = torch.tensor([0, 2, 2, 2]), torch.tensor([1, 5, 5, 0])
    weights = torch.tensor([0.1, 0.2, 0.3, 0.4], dtype=torch.float64)
    ours = 3 * CrossEntropy.apply(logits.clone(), rows, truth, weights)
    plain = 3 * functional.cross_entropy(logits[rows], truth, reduction="none") @ weights
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(plain, logits))


STATES = torch.tensor(np.random.default_rng(0).normal(size=(2, 6, 8)))
PRESENT, POSITIONS = torch.arange(6) < torch.tensor([[6], [4]]), torch.tensor([[5, 0], [1, 3]])


def test_the_lstm_matches_a_bidirectional_one_on_unpadded_rows():
    with seeded(0):
        ours, plain = Recurrence(8, 5).double(), torch.nn.LSTM(8, 5, bidirectional=True).double()
    backwards = {f"{name}_reverse": weights for name, weights in ours.backwards.state_dict().items()}
    plain.load_state_dict(ours.forwards.state_dict() | backwards)
    expected = ours.output(plain(STATES[1, :4])[0])
    torch.testing.assert_close(ours(STATES, PRESENT, None)[1, :4], expected)
    torch.testing.assert_close(ours(STATES, PRESENT, POSITIONS)[1], expected[POSITIONS[1]])


def test_attention_matches_torch_on_unpadded_rows():
    with seeded(0):
        ours = Attention(8, 8, is_ordered=True).double()
    parts = (part(STATES[1, :4]).view(4, 2, 4).transpose(0, 1) for part in (ours.query, ours.key, ours.value))
    mixed = functional.scaled_dot_product_attention(*parts, ours._penalties(4, STATES))
    expected = ours.output(mixed.transpose(0, 1).flatten(1))
    torch.testing.assert_close(ours(STATES, PRESENT, None)[1, :4], expected)
    torch.testing.assert_close(ours(STATES, PRESENT, POSITIONS)[1], expected[POSITIONS[1]])


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, ["some words", "more words"], r"lowdim\.fit"),
        ({"vocabulary_size": 9}, [["some", "words"], ["more"]], r"lowdim\.fit"),
        ({"vocabulary_size": 5}, [[1, 2], [3, 5, 1]], "row 1, column 1 .* from 0 to 4"),
        ({"vocabulary_size": 5}, [[1, -1, 2]], "row 0, column 1 .* pad the end"),
        ({"vocabulary_size": 5}, [[1, 2.5]], "row 0, column 1 .* whole numbers"),
        ({"vocabulary_size": 5}, [[-1, -1]], "no tokens"),
        ({}, [[1, 2], [10**12]], "row 1, column 0 .* not a token id"),
        ({"vocabulary_size": 10**9}, NEW, "at most"),
        ({"mask_rate": 1}, NEW, "mask_rate"),
        ({"n_components": 9, "hidden": 8}, NEW, "at most 8 components"),
        ({"patch_size": 2}, NEW, "for images"),
        ({"network": "lstm"}, curved(20), "for tokens"),
        ({"patch_size": 1}, np.eye(40)[:, None] * np.ones((40, 1)), "1,600 patches"),
    ],
)
def test_bad_input_is_refused(settings, data, message):
    with pytest.raises(InputError, match=message):
        MaskedAutoencoder(**settings).fit(data)


def test_what_tokens_cannot_do_is_refused(reader):
    for name in ("inverse_transform", "reconstruct", "squared_errors", "variance_explained"):
        with pytest.raises(InputError, match="Use fill"):
            getattr(reader, name)(IDS)
    for hidden, message in ((None, "True or False"), (IDS, "True or False"), (IDS < 0, "padding")):
        with pytest.raises(InputError, match=message):
            reader.fill(IDS, hidden)
    with pytest.raises(InputError, match="from 0 to 19"):
        reader.transform([[20]])


def test_hidden_patches_are_filled_better_than_by_pca(painter):
    images, hidden = blobs(200, 1), np.kron(np.eye(2), np.ones((4, 4))) > 0
    gappy = np.where(hidden, np.nan, images)
    filled = painter.fill(images, hidden)
    assert_array_equal(filled, painter.fill(gappy))
    assert_array_equal(filled[:, ~hidden], images[:, ~hidden])
    pca = lowdim.PCA(2).fit(blobs(800, 0).reshape(-1, 64))
    by_pca = pca.reconstruct(gappy.reshape(-1, 64)).reshape(images.shape)
    assert np.mean((filled - images)[:, hidden] ** 2) < np.mean((by_pca - images)[:, hidden] ** 2) / 4
    assert painter.variance_explained(images) > pca.variance_explained(images.reshape(-1, 64)) + 0.2


def test_scattered_pixels_are_filled_as_well_as_by_pca_after_a_short_fit():
    train, images = blobs(300, 0), blobs(100, 1).reshape(-1, 64)
    gappy = np.where(np.random.default_rng(0).random(images.shape) < 0.3, np.nan, images)
    by_pca = lowdim.PCA(8).fit(train.reshape(-1, 64)).filled(gappy)
    filled = MaskedAutoencoder(2, max_epochs=1).fit(train).fill(gappy)
    assert np.mean((filled - images) ** 2) < np.mean((by_pca - images) ** 2)


def test_settling_finds_the_minimum_of_its_objective(painter, rng):
    settler = Settler(painter.columns_, **painter.settling_ | {"trust": 0.3})
    columns, gaps = painter.columns_, rng.random((1, 64)) < 0.5
    settler = replace(settler, columns=replace(columns, lower=-np.inf, upper=np.inf))
    guessed, precision = rng.random((1, 64)), np.eye(64) - settler.axes.T * settler.shares @ settler.axes
    normal = precision[gaps[0]][:, gaps[0]] + 0.3 * np.eye(gaps.sum())
    expected = guessed[gaps] - np.linalg.solve(normal, ((guessed - columns.mean) @ precision)[gaps])
    assert_allclose(settler(guessed, gaps)[gaps], expected, atol=1e-5)


def test_rows_with_any_number_of_gaps_share_a_batch(painter):
    images = blobs(4, 2).astype("f8")
    images[0], images[1, :4], images[2, 3, 3] = np.nan, np.nan, np.nan
    for method in (painter.fill, painter.transform):
        assert np.isfinite(method(images)).all()
        assert_allclose(np.concatenate([method(image[None]) for image in images]), method(images), atol=1e-9)


def test_the_encoder_runs_on_visible_patches_only(painter):
    images, lengths = blobs(3, 2), []
    first_layer = painter._network_for(images).layers[0]
    with first_layer.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1])):
        painter.fill(images, np.kron([[1, 0], [1, 1]], np.ones((4, 4))) > 0)
    assert lengths == [1]


def test_bad_images_are_refused(painter):
    images = blobs(3, 2)
    with pytest.raises(InputError, match="True or False"):
        painter.fill(images, np.ones((4, 4), bool))
    with pytest.raises(InputError, match="models of tokens"):
        painter.masked_losses(images)
    images[1, 0, 5] = np.inf
    with pytest.raises(InputError, match="row 1, column 5"):
        painter.fill(images)


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 2), (3, 5, 7)])
def test_patches_are_squares_with_all_their_channels(shape):
    picture = Layout(image_shape=shape).picture
    columns = np.arange(np.prod(shape)).reshape(shape)
    columns = np.moveaxis(columns, 0, 2) if picture.channels_first else columns
    found = [set(cells) - {columns.size} for cells in Patches(columns.size, picture, 3).cells]
    assert found == [set(columns[y : y + 3, x : x + 3].ravel()) for y in (0, 3) for x in (0, 3, 6)]


@pytest.mark.parametrize("shape", [(20, 1), (3, 1100), (12, 21, 19, 3), (12, 1, 9)])
def test_any_shape_trains(shape):
    X = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    model = MaskedAutoencoder(2, max_epochs=2).fit(X)
    assert model.inverse_transform(model.transform(X)).shape == model.fill(X, X > 200).shape == shape


def test_a_full_length_code_loses_nothing():
    X = np.random.default_rng(0).normal(size=(200, 4)) * 5 - 10
    assert MaskedAutoencoder(4, max_epochs=2).fit(X).variance_explained(X) == pytest.approx(1)


def test_gaps_are_filled_as_well_in_columns_of_any_scale():
    X = np.column_stack([curved(400), np.ones(400)])
    gaps, errors = np.random.default_rng(0).random(X.shape) < 0.15, []
    for units in (1, np.array([1e3, 1e-3, *[1] * 11])):
        gappy = np.where(gaps, np.nan, X * units)
        filled = MaskedAutoencoder(2, max_epochs=15).fit(gappy).fill(gappy) / units
        assert_allclose(filled[:, -1], 1)
        errors.append((((filled - X) ** 2).sum(axis=0) / gaps.sum(axis=0))[:-1] / X.var(axis=0)[:-1])
    assert_allclose(*errors, atol=0.05)
    assert np.mean(errors) < 0.3


def test_a_table_with_categories_is_refused():
    table = pd.DataFrame(curved(60, 3), columns=list("abc")).assign(kind=["x", "y", "z"] * 20)
    with pytest.raises(InputError, match="not categories"):
        lowdim.fit(table, method="masked-autoencoder")
