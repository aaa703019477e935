import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse

from lowdim import InputError, SparseAutoencoder
from lowdim.neural.parts.atoms import AtomNetwork
from lowdim.neural.parts.networks import Sizes
from lowdim.neural.parts.sparsity import TopK
from lowdim.neural.training.sparse_coding import SparseCoding
from lowdim.solvers.largest import largest
from tests.reference import planted_features, share_found

X, FEATURES = planted_features(8000, 32, 48, 3)


@pytest.mark.parametrize(
    ("bottleneck", "n_active", "least"), [("top-k", 3, 0.95), ("l1", 6, 0.95), ("kl", 4, 0.9)]
)
def test_planted_features_are_found(bottleneck, n_active, least):
    model = SparseAutoencoder(48, bottleneck=bottleneck, n_nonzero_coefs=n_active).fit(X)
    codes, found = model.transform(X), model.sparsity(X)
    assert share_found(FEATURES, model.components_) >= least
    assert_allclose(np.linalg.norm(model.components_, axis=1), 1, rtol=1e-5)
    assert sparse.issparse(codes)
    assert (codes.format, codes.data.min() > 0) == ("csr", True)
    assert found.mean_nonzeros == pytest.approx(codes.nnz / len(X)) == pytest.approx(n_active, rel=0.2)
    assert_allclose(found.firing_rates, (codes.toarray() > 0).mean(axis=0))
    assert_allclose(
        model.inverse_transform(codes),
        codes @ model.components_ + model.inverse_transform(0 * codes),
        atol=1e-4,
    )


def test_a_larger_alpha_gives_fewer_nonzeros():
    small, large = (
        SparseAutoencoder(48, bottleneck="l1", alpha=alpha, max_epochs=10, batch_size=256).fit(X)
        for alpha in (0.03, 0.3)
    )
    assert large.transform(X).nnz < small.transform(X).nnz / 2


def test_dead_units_are_revived(monkeypatch):
    start = SparseCoding._start_from_rows

    def start_half_dead(task):
        start(task)
        task._network.thresholds.data[::2] = -100

    monkeypatch.setattr(SparseCoding, "_start_from_rows", start_half_dead)
    assert SparseAutoencoder(48, n_nonzero_coefs=3, max_epochs=10).fit(X).sparsity(X).dead_share == 0


@pytest.mark.parametrize(("width", "count"), [(6144, 32), (1001, 7), (20, 20), (500, 1)])
def test_the_largest_are_torchs(width, count):
    scores = torch.randn(9, width, generator=torch.Generator().manual_seed(0))
    values, columns = largest(scores, count)
    assert torch.equal(columns.sort().values, scores.topk(count).indices.sort().values)
    assert torch.equal(values, scores.gather(1, columns))


def test_the_sparse_gradients_are_the_dense_ones():
    fast, slow = AtomNetwork(Sizes(6, 90, 90, 6), 4).double(), AtomNetwork(Sizes(6, 90, 90, 6), None).double()
    slow.load_state_dict(fast.state_dict())
    inputs = torch.tensor(X[:30, :6], dtype=torch.float64, requires_grad=True)
    gradients = []
    for network in (fast, slow):
        loss = (network.decode(TopK(90, 4).code(network.encode(inputs))) - 1).square().sum()
        gradients.append(torch.autograd.grad(loss, [inputs, *network.parameters()]))
    torch.testing.assert_close(*gradients)


def test_undercomplete_and_deep_codes_are_sparse_too():
    for model in (
        SparseAutoencoder(8, n_nonzero_coefs=2),
        SparseAutoencoder(64, n_nonzero_coefs=2, hidden=32),
    ):
        codes = model.set_params(max_epochs=5).fit_transform(X[:1500])
        assert np.diff(codes.indptr).max() == 2
        assert model.variance_explained(X) > 0.15


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": 1}, "top-k has none"),
        ({"target_rate": 0.1}, "needs bottleneck='kl'"),
        ({"n_nonzero_coefs": 0}, "n_nonzero_coefs must be"),
        ({"init": "pca"}, "signed and dense"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        SparseAutoencoder(**settings).fit(X)
