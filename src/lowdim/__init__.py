"""Learn short or sparse codes from unlabelled data, and put them to work."""

from importlib import import_module
from typing import TYPE_CHECKING

from lowdim.core.version import __version__ as __version__

if TYPE_CHECKING:
    from lowdim.api.comparison import compare as compare
    from lowdim.api.loading import load as load
    from lowdim.api.model import Model as Model
    from lowdim.api.model import fit as fit
    from lowdim.core.checkpointing import checkpoints as checkpoints
    from lowdim.core.errors import DataWarning as DataWarning
    from lowdim.core.errors import InputError as InputError
    from lowdim.core.errors import LowdimError as LowdimError
    from lowdim.core.errors import ModelFileError as ModelFileError
    from lowdim.core.shards import scan as scan
    from lowdim.dictionary.encoding import sparse_encode as sparse_encode
    from lowdim.dictionary.ksvd import KSVD as KSVD
    from lowdim.dictionary.learning import DictionaryLearning as DictionaryLearning
    from lowdim.generative.adversarial.gan import GAN as GAN
    from lowdim.generative.boltzmann.dbm import DBM as DBM
    from lowdim.generative.boltzmann.dbn import DBN as DBN
    from lowdim.generative.boltzmann.rbm import RBM as RBM
    from lowdim.independent.deep.estimator import DeepRICA as DeepRICA
    from lowdim.independent.fast_ica import FastICA as FastICA
    from lowdim.independent.ica import ICA as ICA
    from lowdim.independent.information import mutual_information as mutual_information
    from lowdim.independent.information import total_correlation as total_correlation
    from lowdim.independent.rica import RICA as RICA
    from lowdim.independent.rica import TICA as TICA
    from lowdim.jobs.anomalies.detector import AnomalyDetector as AnomalyDetector
    from lowdim.jobs.exporting.formats import export as export
    from lowdim.jobs.exporting.module import as_module as as_module
    from lowdim.jobs.few_labels import FewLabelClassifier as FewLabelClassifier
    from lowdim.jobs.imputing.imputer import Imputer as Imputer
    from lowdim.jobs.restoring.images import denoise_image as denoise_image
    from lowdim.jobs.restoring.images import inpaint_image as inpaint_image
    from lowdim.jobs.separation import separate as separate
    from lowdim.jobs.units.best import best_units as best_units
    from lowdim.jobs.units.invariance import unit_invariance as unit_invariance
    from lowdim.jobs.units.optimal import optimal_stimulus as optimal_stimulus
    from lowdim.jobs.units.top import top_stimuli as top_stimuli
    from lowdim.linear.kernel.pca import KernelPCA as KernelPCA
    from lowdim.linear.pca import PCA as PCA
    from lowdim.linear.random_projection import RandomProjection as RandomProjection
    from lowdim.linear.sparse_pca import SparsePCA as SparsePCA
    from lowdim.linear.svd import TruncatedSVD as TruncatedSVD
    from lowdim.linear.svd import randomized_svd as randomized_svd
    from lowdim.linear.svd import range_finder as range_finder
    from lowdim.neural.autoencoder import Autoencoder as Autoencoder
    from lowdim.neural.compressing.compressor import Compressor as Compressor
    from lowdim.neural.denoising import DenoisingAutoencoder as DenoisingAutoencoder
    from lowdim.neural.masked.estimator import MaskedAutoencoder as MaskedAutoencoder
    from lowdim.neural.parts.bottlenecks import Bottleneck as Bottleneck
    from lowdim.neural.parts.likelihoods import Likelihood as Likelihood
    from lowdim.neural.sparse import SparseAutoencoder as SparseAutoencoder
    from lowdim.neural.stacked import StackedAutoencoder as StackedAutoencoder
    from lowdim.neural.vae import VAE as VAE
    from lowdim.report.making import make_report as make_report
    from lowdim.report.parts import plot_code_sizes as plot_code_sizes
    from lowdim.report.parts import plot_codes as plot_codes
    from lowdim.report.parts import plot_comparison as plot_comparison
    from lowdim.report.parts import plot_interpolations as plot_interpolations
    from lowdim.report.parts import plot_learning_curve as plot_learning_curve
    from lowdim.report.parts import plot_loadings as plot_loadings
    from lowdim.report.parts import plot_reconstructions as plot_reconstructions
    from lowdim.report.parts import plot_samples as plot_samples
    from lowdim.report.parts import plot_sources as plot_sources
    from lowdim.report.parts import plot_top_stimuli as plot_top_stimuli
    from lowdim.report.parts import plot_unit_effects as plot_unit_effects
    from lowdim.report.parts import plot_variance as plot_variance
    from lowdim.report.parts import plot_worst_rows as plot_worst_rows
    from lowdim.report.plots import plot_atoms as plot_atoms
    from lowdim.report.plots import plot_traversals as plot_traversals
    from lowdim.report.plots import plot_vector_field as plot_vector_field
    from lowdim.report.units import plot_unit as plot_unit

# Each name is imported on first use, so that a program pays only for the libraries it needs.
_MODULES = {
    "AnomalyDetector": "jobs.anomalies.detector",
    "Autoencoder": "neural.autoencoder",
    "Bottleneck": "neural.parts.bottlenecks",
    "Compressor": "neural.compressing.compressor",
    "DBM": "generative.boltzmann.dbm",
    "DBN": "generative.boltzmann.dbn",
    "DataWarning": "core.errors",
    "DeepRICA": "independent.deep.estimator",
    "DenoisingAutoencoder": "neural.denoising",
    "DictionaryLearning": "dictionary.learning",
    "FastICA": "independent.fast_ica",
    "FewLabelClassifier": "jobs.few_labels",
    "GAN": "generative.adversarial.gan",
    "ICA": "independent.ica",
    "Imputer": "jobs.imputing.imputer",
    "InputError": "core.errors",
    "KSVD": "dictionary.ksvd",
    "KernelPCA": "linear.kernel.pca",
    "Likelihood": "neural.parts.likelihoods",
    "LowdimError": "core.errors",
    "MaskedAutoencoder": "neural.masked.estimator",
    "Model": "api.model",
    "ModelFileError": "core.errors",
    "PCA": "linear.pca",
    "RBM": "generative.boltzmann.rbm",
    "RICA": "independent.rica",
    "RandomProjection": "linear.random_projection",
    "SparseAutoencoder": "neural.sparse",
    "SparsePCA": "linear.sparse_pca",
    "StackedAutoencoder": "neural.stacked",
    "TICA": "independent.rica",
    "TruncatedSVD": "linear.svd",
    "VAE": "neural.vae",
    "best_units": "jobs.units.best",
    "as_module": "jobs.exporting.module",
    "checkpoints": "core.checkpointing",
    "compare": "api.comparison",
    "denoise_image": "jobs.restoring.images",
    "export": "jobs.exporting.formats",
    "fit": "api.model",
    "inpaint_image": "jobs.restoring.images",
    "load": "api.loading",
    "make_report": "report.making",
    "mutual_information": "independent.information",
    "optimal_stimulus": "jobs.units.optimal",
    "plot_atoms": "report.plots",
    "plot_code_sizes": "report.parts",
    "plot_codes": "report.parts",
    "plot_comparison": "report.parts",
    "plot_interpolations": "report.parts",
    "plot_learning_curve": "report.parts",
    "plot_loadings": "report.parts",
    "plot_reconstructions": "report.parts",
    "plot_samples": "report.parts",
    "plot_sources": "report.parts",
    "plot_top_stimuli": "report.parts",
    "plot_unit_effects": "report.parts",
    "plot_variance": "report.parts",
    "plot_worst_rows": "report.parts",
    "plot_traversals": "report.plots",
    "plot_unit": "report.units",
    "plot_vector_field": "report.plots",
    "randomized_svd": "linear.svd",
    "range_finder": "linear.svd",
    "scan": "core.shards",
    "separate": "jobs.separation",
    "sparse_encode": "dictionary.encoding",
    "top_stimuli": "jobs.units.top",
    "total_correlation": "independent.information",
    "unit_invariance": "jobs.units.invariance",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'lowdim' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"lowdim.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
