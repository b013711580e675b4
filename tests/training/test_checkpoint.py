"""Which failures cost a run its checkpoint."""

import numpy as np
import pytest

from brisknet import BrisknetError, DivergenceError
from brisknet.training.checkpoint import CheckpointFile, Snapshot

WEIGHTS = {"weights": np.ones(3, np.float32)}


@pytest.mark.parametrize(
    ("error", "arrays", "stays"),
    [(BrisknetError, WEIGHTS, True), (BrisknetError, {}, False), (DivergenceError, WEIGHTS, False)],
)
def test_work_outlasts_a_failure_that_can_be_mended(tmp_path, error, arrays, stays):
    checkpoint = CheckpointFile(tmp_path / "it.checkpoint")
    checkpoint.keep("epoch", Snapshot(None, arrays))
    with pytest.raises(error), checkpoint.until_refused():
        raise error("the GPU has too little memory")
    assert checkpoint.path.exists() == stays
