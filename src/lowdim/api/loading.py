"""`load`, and the fixed table of the classes that a model file may name."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from lowdim.core import model_file
from lowdim.core.errors import ModelFileError
from lowdim.core.types import FilePath

# Files hold only the names on the left, so a class can move without breaking them.
_MODULES = {
    "AnomalyDetector": "jobs.anomalies.detector",
    "Autoencoder": "neural.autoencoder",
    "Blueprint": "neural.blueprint",
    "Bumps": "jobs.imputing.network",
    "ColumnBlend": "jobs.imputing.filler",
    "ColumnGroup": "core.layout",
    "Columns": "neural.parts.columns",
    "Corpus": "data.text.codec",
    "Compressor": "neural.compressing.compressor",
    "Corruption": "neural.parts.corruption",
    "DBM": "generative.boltzmann.dbm",
    "DBN": "generative.boltzmann.dbn",
    "DeepRICA": "independent.deep.estimator",
    "DenoisingAutoencoder": "neural.denoising",
    "DictionaryLearning": "dictionary.learning",
    "Donors": "jobs.imputing.draws",
    "Ellipsoid": "jobs.anomalies.ellipsoid",
    "Ensemble": "jobs.anomalies.panels",
    "Extent": "data.codecs.scaling",
    "FastICA": "independent.fast_ica",
    "FeatureSpace": "jobs.imputing.space",
    "FewLabelClassifier": "jobs.few_labels",
    "Field": "data.codecs.fields",
    "Filler": "jobs.imputing.filler",
    "Folds": "jobs.anomalies.panels",
    "Form": "data.codecs.base",
    "GAN": "generative.adversarial.gan",
    "Graph": "jobs.spreading",
    "Groups": "independent.pools",
    "Guessers": "jobs.imputing.guessers",
    "Head": "jobs.fine_tuning",
    "ICA": "independent.ica",
    "Imputer": "jobs.imputing.imputer",
    "IndexColumn": "jobs.anomalies.index_encoding",
    "IndexEncoding": "jobs.anomalies.index_encoding",
    "Intake": "jobs.intake",
    "JointGaussian": "jobs.imputing.gaussian",
    "KSVD": "dictionary.ksvd",
    "Kernel": "linear.kernel.functions",
    "KernelPCA": "linear.kernel.pca",
    "Layout": "core.layout",
    "LinearStart": "neural.linear_start",
    "LocalStage": "independent.deep.stages",
    "Manifold": "jobs.anomalies.manifold",
    "MaskedAutoencoder": "neural.masked.estimator",
    "MaskedNetwork": "jobs.imputing.network",
    "MatrixCodec": "data.codecs.matrix",
    "Model": "api.model",
    "NearRows": "jobs.imputing.neighbours",
    "Neighbourhoods": "independent.pools",
    "PCA": "linear.pca",
    "Pairs": "jobs.anomalies.pairs",
    "Penalty": "dictionary.penalty",
    "Plan": "data.codecs.planning",
    "Preimages": "linear.kernel.preimages",
    "RBM": "generative.boltzmann.rbm",
    "RICA": "independent.rica",
    "RandomProjection": "linear.random_projection",
    "Readout": "independent.deep.readout",
    "Regression": "jobs.regression",
    "Retina": "independent.deep.retina",
    "Roster": "jobs.anomalies.views",
    "Scaling": "data.codecs.scaling",
    "Separation": "jobs.separation",
    "SizeCurve": "model.summary",
    "Sketch": "linear.sketch",
    "Space": "generative.adversarial.space",
    "SparseAutoencoder": "neural.sparse",
    "SparsePCA": "linear.sparse_pca",
    "StackedAutoencoder": "neural.stacked",
    "SubwordCodec": "data.text.subwords",
    "Summary": "model.summary",
    "TICA": "independent.rica",
    "TableCodec": "data.codecs.table",
    "Tally": "linear.sketch",
    "TimeTrend": "jobs.imputing.trends",
    "Trial": "model.summary",
    "TruncatedSVD": "linear.svd",
    "VAE": "neural.vae",
    "Views": "jobs.anomalies.views",
    "Visible": "generative.boltzmann.visible",
    "Voters": "jobs.voting",
    "WordCodec": "data.text.words",
}


def load(path: FilePath, parts: Mapping[str, object] | None = None) -> Any:
    """Open a saved `Model` or estimator. No code from the file is run.

    Parameters
    ----------
    parts : dict
        The code of any parts of your own that the model was built with, by name.

    Examples
    --------
    >>> import lowdim
    >>> path = getfixture("tmp_path") / "pca.lowdim"
    >>> lowdim.PCA(1).fit([[0, 0], [1, 2], [2, 4]]).save(path)
    >>> lowdim.load(path)
    PCA(n_components=1)
    """

    def find_class(name: str) -> Any:
        if name not in _MODULES:
            raise ModelFileError(f"{path} holds a {name!r}, which this lowdim does not know. Upgrade lowdim.")
        return getattr(import_module(f"lowdim.{_MODULES[name]}"), name)

    return model_file.load(path, find_class, parts or {})
