"""ONNX, as one file with a dynamic batch size."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lowdim.core.errors import InputError
from lowdim.core.types import Array
from lowdim.data.extras import import_extra
from lowdim.jobs.exporting.module import CodeModule
from lowdim.jobs.exporting.source import Source
from lowdim.jobs.exporting.steps import Call

_OPSET = 18
_MOST_BYTES = 2**31 - 2**20  # Protocol Buffers' limit, less room for the graph


def to_onnx(source: Source, dtype: str) -> tuple[bytes, float]:
    import_extra("onnxscript", "onnx", "Export to ONNX")
    runtime = import_extra("onnxruntime", "onnx", "Checking an export to ONNX")
    module = CodeModule(source, None, dtype)
    for step in module.encoder:
        if isinstance(step, Call):  # onnxruntime lacks many layers in float64, and their inputs are scaled
            step.float()
    if sum(weights.nbytes for weights in module.state_dict().values()) > _MOST_BYTES:
        raise InputError("One ONNX file holds 2 GB, and this model is larger. Use as_module in Python.")
    example = torch.zeros(3, *source.row_shape, dtype=module.lowest.dtype)
    try:
        with _quietly():
            program = torch.onnx.export(
                module,
                (example,),
                input_names=["rows"],
                output_names=["codes"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = " ".join(str(error.__cause__ or error).split())[:200]
        raise InputError(f"torch cannot write this network as ONNX ({cause}). Use as_module.") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.graph.metadata_props.clear()
    program.model.metadata_props["columns"] = json.dumps(source.columns)
    content: bytes = program.model_proto.SerializeToString()

    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    def encode(rows: Array) -> Array:
        codes: Array = session.run(None, {"rows": rows.reshape(-1, *source.row_shape)})[0]
        return codes

    return content, source.encoding_error(encode, dtype)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own internals, and on libraries that are not installed."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
