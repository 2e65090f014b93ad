import gzip

import numpy as np
import pytest

from sweep.graph.hashing import content_hash, fingerprint
from sweep.graph.load import read_graph
from sweep.workload import zoo
from sweep.workload.inputs import make_inputs
from sweep.workload.sources import fetch, graph_only
from tests.workload.graphs import run


@pytest.mark.parametrize("name", zoo.names())
def test_graphs_are_small_static_and_free_of_source_paths(name):
    packed = (zoo.FOLDER / f"{name}{zoo.SUFFIX}").read_bytes()
    assert len(packed) < 300_000
    assert b".py" not in gzip.decompress(packed)
    assert make_inputs(read_graph(graph_only(f"zoo:{name}"))).dims == {}


@pytest.mark.parametrize("name", ["mobilevit-demo", "vit-demo", "resnet-demo"])
def test_a_seeded_model_runs_and_follows_its_input(name):
    file = fetch(f"zoo:{name}")
    model = read_graph(file.path)
    first, second = (run(file.path, make_inputs(model, seed=seed).arrays)[0] for seed in (1, 2))
    assert file.seeded
    assert np.isfinite(first).all()
    assert not np.allclose(first, second)
    assert fingerprint(model) == fingerprint(read_graph(graph_only(f"zoo:{name}")))


def test_a_damaged_copy_comes_back_with_the_same_weights():
    path = fetch("zoo:vit-demo").path
    before = content_hash(path)
    path.write_bytes(b"damaged")
    assert content_hash(fetch("zoo:vit-demo").path) == before
