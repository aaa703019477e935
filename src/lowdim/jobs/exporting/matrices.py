"""The formats that hold only matrices: NumPy's, faiss's, sentence-transformers' and SAELens's."""

import io
import json
from functools import reduce
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save
from torch import nn

from lowdim.core.errors import InputError
from lowdim.core.types import Array
from lowdim.jobs.exporting.module import on_arrays
from lowdim.jobs.exporting.source import Source
from lowdim.jobs.exporting.steps import Affine, Bend, Call, LogShares
from lowdim.neural.parts.sparsity import TopK


def _refuse_curved_scaling(source: Source, name: str) -> None:
    for step in source.encoder:
        if isinstance(step, LogShares):
            reason = "the counts are divided by each row's total and logged"
        elif isinstance(step, Bend):
            reason = "columns with long tails are put on a log-like scale"
        else:
            continue
        raise InputError(
            f"Before this model reads a row, {reason}, which {name} cannot do. "
            "Export to onnx, or fit with --scale none."
        )


def _matrix_and_bias(source: Source, dtype: str, name: str) -> tuple[Array, Array]:
    """codes = rows @ matrix.T + bias"""
    if any(not isinstance(step, Affine | Bend | LogShares) for step in source.encoder):
        is_compressor = hasattr(source.estimator, "_encoder_module")
        instead = (
            "with hidden=0 (`lowdim compress --linear`)" if is_compressor else "a linear method such as pca"
        )
        raise InputError(
            f"This {type(source.estimator).__name__} is not a linear map, which is all that {name} holds. "
            f"Export to onnx, or fit {instead}."
        )
    _refuse_curved_scaling(source, name)
    steps = [step for step in source.encoder if isinstance(step, Affine)]
    centre, weights, bias = reduce(Affine.then, steps).arrays()
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = np.ascontiguousarray(weights.T, dtype)
        return matrix, (bias - matrix @ centre).astype(dtype)


def _linear_error(source: Source, matrix: Array, bias: Array) -> float:
    return source.encoding_error(lambda rows: rows @ matrix.T + bias, matrix.dtype.name)


def to_npz(source: Source, dtype: str) -> tuple[bytes, float]:
    matrix, bias = _matrix_and_bias(source, dtype, "npz")
    np.savez(content := io.BytesIO(), matrix=matrix, bias=bias, columns=np.array(source.columns, str))
    return content.getvalue(), _linear_error(source, matrix, bias)


def to_faiss(source: Source, dtype: str) -> tuple[bytes, float]:
    matrix, bias = _matrix_and_bias(source, dtype, "a faiss transform")
    try:
        import faiss
    except ImportError as error:  # its package has another name
        raise InputError(
            "Export to faiss needs lowdim's 'faiss' extra. Install it with: pip install faiss-cpu"
        ) from error
    transform = faiss.LinearTransform(matrix.shape[1], matrix.shape[0], True)
    faiss.copy_array_to_vector(matrix.ravel(), transform.A)
    faiss.copy_array_to_vector(bias, transform.b)
    transform.is_trained = True
    writer: Any = faiss.VectorIOWriter()  # faiss's annotations know only file names
    faiss.write_VectorTransform(transform, writer)
    return faiss.vector_to_array(writer.data).tobytes(), source.encoding_error(transform.apply, dtype)


def to_dense_module(source: Source, dtype: str) -> tuple[dict[str, bytes], float]:
    matrix, bias = _matrix_and_bias(source, dtype, "a Dense module")
    config = {
        "in_features": matrix.shape[1],
        "out_features": matrix.shape[0],
        "bias": True,
        "activation_function": "torch.nn.modules.linear.Identity",  # left out, it would be tanh
    }
    weights = save({"linear.weight": matrix, "linear.bias": bias}, {"format": "pt"})
    return {"config.json": _json(config), "model.safetensors": weights}, _linear_error(source, matrix, bias)


def to_saelens(source: Source, dtype: str) -> tuple[dict[str, bytes], float]:
    """codes = activation((rows - b_dec) @ W_enc + b_enc), and rows = codes @ W_dec + b_dec"""
    match source.encoder[-2:]:
        case [Affine() as reading, Call(network=TopK() as top) as activation]:
            kind: dict[str, Any] = {"architecture": "topk", "k": int(top.n_active)}
        case [Affine() as reading, nn.ReLU() as activation]:
            kind = {"architecture": "standard"}
        case _:
            kind = {}
    if kind:
        _refuse_curved_scaling(source, "SAELens")
    if not kind or len(source.encoder) > 2:
        raise InputError(
            "SAELens holds a sparse autoencoder with no hidden layers, which this "
            f"{type(source.estimator).__name__} is not. "
            "Export to onnx, or fit with --method sparse-autoencoder."
        )
    if not (source.decoder and len(source.decoder) == 1 and isinstance(writing := source.decoder[0], Affine)):
        raise InputError(
            "This model's decoder keeps its outputs within the data's range, and that of SAELens is linear. "
            "Fit with --set likelihood=gaussian, or export to onnx."
        )
    (centre, filters, thresholds), (code_centre, atoms, row) = reading.arrays(), writing.arrays()
    with np.errstate(over="ignore", invalid="ignore"):
        offset = (row - code_centre @ atoms).astype(dtype)
        found = {"W_enc": filters, "b_enc": thresholds + (offset - centre) @ filters, "W_dec": atoms}
        weights = {name: np.ascontiguousarray(values, dtype) for name, values in found.items()}
    config = kind | {
        "d_in": len(offset),
        "d_sae": len(atoms),
        "dtype": dtype,
        "device": "cpu",
        "apply_b_dec_to_input": True,
        "normalize_activations": "none",
        "reshape_activations": "none",
        # Without a version, SAELens would read the file in the format before its version 6.
        "metadata": {"sae_lens_version": "6.0.0", "sae_lens_training_version": None},
    }

    def encode(rows: Array) -> Array:
        with torch.no_grad():
            return on_arrays(activation)((rows - offset) @ weights["W_enc"] + weights["b_enc"])

    errors = (
        source.encoding_error(encode, dtype),
        source.decoding_error(lambda codes: codes @ weights["W_dec"] + offset, dtype),
    )
    files = {"cfg.json": _json(config), "sae_weights.safetensors": save(weights | {"b_dec": offset})}
    return files, max(errors)


def _json(config: dict[str, Any]) -> bytes:
    return json.dumps(config, indent=2).encode() + b"\n"
