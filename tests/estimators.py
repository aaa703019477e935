"""Every estimator, set to take any data and to train for only a moment."""

import lowdim

BRIEF = [
    lowdim.PCA(),
    lowdim.PCA(whiten=True),
    lowdim.TruncatedSVD(),
    lowdim.KernelPCA(),
    lowdim.SparsePCA(),
    lowdim.RandomProjection(),
    lowdim.ICA(),
    lowdim.FastICA(),
    lowdim.RICA(max_epochs=2),
    lowdim.TICA(max_epochs=2),
    lowdim.DeepRICA(max_epochs=1),
    lowdim.DictionaryLearning(max_epochs=3),
    lowdim.KSVD(max_iter=3),
    lowdim.Autoencoder(hidden=16, max_epochs=3),
    lowdim.Autoencoder(1, max_epochs=3, init="random"),
    lowdim.DenoisingAutoencoder(hidden=16, max_epochs=2),
    lowdim.SparseAutoencoder(max_epochs=2),
    lowdim.VAE(hidden=16, max_epochs=2),
    lowdim.GAN(hidden=8, max_epochs=1),
    lowdim.MaskedAutoencoder(max_epochs=1),
    lowdim.StackedAutoencoder(hidden=(8,), max_epochs=2),
    lowdim.Compressor(max_epochs=1),
    lowdim.RBM(max_epochs=2),
    lowdim.DBN(max_epochs=1),
    lowdim.DBM(max_epochs=1),
]
