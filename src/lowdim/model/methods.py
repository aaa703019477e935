"""The one table of method names."""

from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from typing import Any

from lowdim.core.errors import InputError


@dataclass(frozen=True)
class Method:
    title: str
    module: str
    class_name: str
    sizes_itself: bool = False  # its code need not be short, so PCA's length is no guide

    def estimator_class(self) -> Any:
        return getattr(import_module(self.module), self.class_name)


METHODS = {
    "pca": Method("PCA", "lowdim.linear.pca", "PCA"),
    "truncated-svd": Method("Truncated SVD", "lowdim.linear.svd", "TruncatedSVD"),
    "lsa": Method("LSA", "lowdim.linear.svd", "TruncatedSVD"),
    "kernel-pca": Method("Kernel PCA", "lowdim.linear.kernel.pca", "KernelPCA"),
    "sparse-pca": Method("Sparse PCA", "lowdim.linear.sparse_pca", "SparsePCA"),
    "random-projection": Method(
        "Random projection", "lowdim.linear.random_projection", "RandomProjection", True
    ),
    "dictionary-learning": Method(
        "Dictionary learning", "lowdim.dictionary.learning", "DictionaryLearning", True
    ),
    "ksvd": Method("K-SVD", "lowdim.dictionary.ksvd", "KSVD", True),
    "ica": Method("ICA", "lowdim.independent.ica", "ICA", True),
    "fast-ica": Method("FastICA", "lowdim.independent.fast_ica", "FastICA", True),
    "rica": Method("RICA", "lowdim.independent.rica", "RICA", True),
    "tica": Method("TICA", "lowdim.independent.rica", "TICA", True),
    "deep-rica": Method("Deep RICA", "lowdim.independent.deep.estimator", "DeepRICA", True),
    "autoencoder": Method("Autoencoder", "lowdim.neural.autoencoder", "Autoencoder"),
    "denoising-autoencoder": Method(
        "Denoising autoencoder", "lowdim.neural.denoising", "DenoisingAutoencoder", True
    ),
    "sparse-autoencoder": Method("Sparse autoencoder", "lowdim.neural.sparse", "SparseAutoencoder", True),
    "stacked-autoencoder": Method("Stacked autoencoder", "lowdim.neural.stacked", "StackedAutoencoder"),
    "masked-autoencoder": Method(
        "Masked autoencoder", "lowdim.neural.masked.estimator", "MaskedAutoencoder", True
    ),
    "compressor": Method("Compressor", "lowdim.neural.compressing.compressor", "Compressor", True),
    "vae": Method("VAE", "lowdim.neural.vae", "VAE"),
    "gan": Method("GAN", "lowdim.generative.adversarial.gan", "GAN", True),
    "rbm": Method("RBM", "lowdim.generative.boltzmann.rbm", "RBM", True),
    "dbn": Method("DBN", "lowdim.generative.boltzmann.dbn", "DBN", True),
    "dbm": Method("DBM", "lowdim.generative.boltzmann.dbm", "DBM", True),
}
AUTOMATIC = ("pca", "autoencoder")  # simplest first
ON_WORDS, ON_SUBWORDS = "lsa", "masked-autoencoder"  # the methods that are made for text
SAMPLERS = ("pca", "denoising-autoencoder", "vae", "rbm", "dbn", "dbm", "gan")


def candidates(method: str) -> tuple[str, ...]:
    check_method(method, ["auto", *METHODS])
    return AUTOMATIC if method == "auto" else (method,)


def check_method(method: str, names: list[str]) -> None:
    if method not in names:
        near = get_close_matches(str(method).lower(), names, 1, 0.75)
        advice = f"Did you mean {near[0]!r}?" if near else f"Choose from {', '.join(names)}."
        raise InputError(f"There is no method {method!r}. {advice}")


def method_of(estimator: object) -> str | None:
    """The name of its class, or of the nearest class that it derives from."""
    kinds = (kind.__name__ for kind in type(estimator).__mro__ if kind.__module__.startswith("lowdim."))
    return next((name for kind in kinds for name in METHODS if METHODS[name].class_name == kind), None)
