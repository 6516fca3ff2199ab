"""
SOAP's state in a model's archive: its structure as JSON, and the bytes of its tensors in that order.

It has six tensors for each weight matrix. SB3 would unpickle each, and read their bytes several times.
"""

import io
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch as th

from sb3_reinforce.soap import SOAP

LAYOUT_NAME, VALUES_NAME = "soap_state.json", "soap_state.bin"


@contextmanager
def save_soap_state(optimizer: th.optim.Optimizer, file: io.BytesIO) -> Iterator[None]:
    """Hide the state of a `SOAP` optimiser while the archive in `file` is written, and then append it."""
    if type(optimizer) is not SOAP or not optimizer.state:
        yield
        return
    state, optimizer.state = optimizer.state, defaultdict(dict)
    try:
        yield
    finally:
        optimizer.state = state
    with ZipFile(file, "a") as archive:
        with archive.open(VALUES_NAME, "w", force_zip64=True) as values:

            def write_tensor(tensor: th.Tensor) -> dict[str, Any]:
                values.write((array := np.ascontiguousarray(tensor.numpy(force=True))).data)
                return {"dtype": array.dtype.str, "shape": tensor.shape}

            layout = json.dumps(optimizer.state_dict()["state"], default=write_tensor)
        archive.writestr(LAYOUT_NAME, layout)


def load_soap_state(optimizer: th.optim.Optimizer, file: Any) -> None:
    """Give `optimizer` the state that `save_soap_state` has appended to the archive in `file`, if any."""
    with ZipFile(file) as archive:
        if LAYOUT_NAME not in archive.namelist():
            return
        layout, values = archive.read(LAYOUT_NAME), io.BytesIO(archive.read(VALUES_NAME))

    def read_tensor(entry: dict[str, Any]) -> Any:
        if "dtype" not in entry:
            return entry
        values.readinto((array := np.empty(entry["shape"], entry["dtype"])).data)
        return th.tensor(array)  # a copy has torch's alignment, which rounding depends on

    state = {int(index): entry for index, entry in json.loads(layout, object_hook=read_tensor).items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
