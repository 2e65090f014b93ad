from dataclasses import replace

import numpy as np
import pytest

import sweep
from sweep.errors import SweepError
from sweep.lab.order import make_order
from sweep.lab.request import Request
from sweep.lab.resume import fingerprint
from sweep.report.terminal import print_results
from sweep.study.strategies import space as spaces
from tests.lab import rig

pytestmark = pytest.mark.usefixtures("in_process")

BRIEF = {"hypotheses": "h_no_opt", "dry_run": True}


def rows(path):
    graph = "g (float[n, length, 8] x) => (float[n, length, 8] y) { y = MatMul(x, w) }"
    return rig.save(path, graph, w=(8, 8))


def decoder(path, new="seq"):
    graph = f"""g (int64[b, {new}] ids, float[b, old, 8] past)
        => (float[b, ?, 8] y, float[b, ?, 8] now) {{
        e = Gather(table, ids) now = Concat<axis = 1>(past, e) y = MatMul(now, w)
    }}"""
    return rig.save(path, graph, table=(50, 8), w=(8, 8))


def tasks(space, *models, targets=("cpu",), **request):
    return make_order(Request(models=models, targets=targets, workspace=space, **request)).tasks


def names(found):
    return [task.model.name for task in found]


def test_lists_give_their_product_to_the_models_that_have_the_axes(space, tmp_path):
    models = rows(tmp_path / "m.onnx"), rig.dense(tmp_path / "fixed.onnx")
    found = tasks(space, *models, dims={"batch": [1, 2], "length": (4, 16, 4)})
    sizes = [f"m[batch={batch},length={length}]" for batch in (1, 2) for length in (4, 16)]
    assert names(found) == [*sizes, "fixed"]
    assert [task.model.family for task in found] == [*"mmmm", None]
    assert found[1].model.dims == {"batch": 1, "length": 16}


def test_a_list_of_one_is_that_size(space, tmp_path):
    model = rows(tmp_path / "m.onnx")
    one, listed = (tasks(space, model, dims={"n": size}) for size in (2, [2]))
    assert (names(listed), fingerprint(listed)) == (["m"], fingerprint(one))


def test_a_catalogs_model_is_picked_with_all_its_sizes_unless_one_is_given(space, tmp_path):
    rows(tmp_path / "m.onnx")
    catalog = rig.catalog(tmp_path, '[[models]]\nsource = "m.onnx"\ndims = { length = [2, 3] }')
    assert names(tasks(space, "m", catalog=catalog)) == ["m[length=2]", "m[length=3]"]
    (task,) = tasks(space, catalog=catalog, dims={"length": 5})
    assert (task.model.name, task.model.dims) == ("m", {"length": 5})


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"lenght": 4}, "Unknown axis 'lenght'. Did you mean 'length'"),
        ({"n": range(1, 10), "length": range(1, 9)}, "72 sizes, and the limit is 64"),
        ({"n": 2, "batch": [1, 4]}, "name the same axis"),
        *(({"n": bad}, "whole number") for bad in ([], [1, -1], "12", 1.5, True)),
    ],
)
def test_bad_sizes_stop_a_run_before_any_work(dims, message, tmp_path):
    with pytest.raises(SweepError, match=message):
        rig.run(tmp_path, [rows(tmp_path / "m.onnx"), "zoo:resnet-demo"], dims=dims)
    assert not (tmp_path / "results").exists()


def test_a_model_that_cannot_be_read_may_be_the_one_with_the_axis(space, tmp_path):
    models = rows(tmp_path / "m.onnx"), tmp_path / "gone.onnx"
    assert names(tasks(space, *models, dims={"height": 4})) == ["m", "gone"]


@pytest.mark.parametrize("command", ["analyze", "optimize", "explain", "compare m.onnx"])
def test_the_other_commands_take_one_size(command, cli, tmp_path):
    rows(tmp_path / "m.onnx")
    status, _, err = cli(*command.split(), "m.onnx", "--dim", "n=1,2")
    assert (status, "this command takes one" in err) == (2, True)


def test_arrays_are_never_timed_as_another_size(tmp_path):
    np.savez(tmp_path / "s.npz", x=np.ones((30, 4, 8), np.float32))
    model, dims = rows(tmp_path / "m.onnx"), {"length": [4, 6]}
    fits, other = rig.run(tmp_path, model, dims=dims, samples=tmp_path / "s.npz", **BRIEF).cells
    assert (fits.error, fits.dims["length"]) == (None, 4)
    assert "the model wants [n, 6, 8]" in other.error


def test_a_decoder_is_timed_in_both_phases_in_tokens_a_second(tmp_path, capsys):
    prompts = [{"ids": np.full((1, 5), token)} for token in range(20)]
    model = decoder(tmp_path / "d.onnx")
    results = rig.run(tmp_path, model, hypotheses="h_no_opt", samples=prompts, sessions=1)
    assert [(c.model, c.family, c.dims["seq"], c.dims["old"], c.tokens) for c in results.cells] == [
        ("d[prefill]", "d", 128, 0, 128),
        ("d[decode]", "d", 1, 127, 1),
    ]
    print_results(results)
    rate = 128_000 / results.trials[0].median_ms
    assert f"baseline {rate:,.0f} tokens/s" in capsys.readouterr().out


def test_a_decoder_whose_lengths_are_set_has_no_phases(space, tmp_path):
    model = decoder(tmp_path / "d.onnx")
    assert names(tasks(space, model, dims={"past": 9})) == ["d"]
    assert names(tasks(space, decoder(tmp_path / "step.onnx", new=1))) == ["step"]
    pinned = tasks(space, model, targets=["qnn_npu"], dims={"b": 2})
    assert pinned[0].model.dims == {"b": 2, "sequence": 128, "past": 0}


def test_a_dry_run_estimates_each_target(tmp_path, capsys):
    results = rig.run(tmp_path, rig.dense(tmp_path / "m.onnx"), **BRIEF)
    (cell,) = results.cells
    times = {"cpu": 40, "dml_gpu": 10}
    cells = [cell.replace(target=t, model=m, estimate_s=s) for t, s in times.items() for m in "ab"]
    print_results(results.replace(cells=tuple(cells)))
    assert "(cpu 80 s, dml_gpu 20 s)" in capsys.readouterr().out


def test_a_later_sizes_winner_is_tried_at_the_earlier_size(cpu, tmp_path, monkeypatch, capsys):
    def blind_at_first(task, *rest):
        """The first size's own search finds nothing."""
        space = space_of(task, *rest)
        return replace(space, changes=()) if task.model.dims["n"] != 2 else space

    space_of = spaces.space_of
    monkeypatch.setattr(spaces, "space_of", blind_at_first)
    cpu.latency_ms = lambda job: 5.0 if "variant-" in job["model"] else 10.0
    graph = "g (float[n, 8] x) => (float[n, 8] y) { v = Neg(w) y = MatMul(x, v) }"
    model = rig.save(tmp_path / "m.onnx", graph, w=(8, 8))
    results = sweep.tune(
        model,
        dims={"n": [1, 2]},
        targets="cpu",
        baseline=["threads=1", "opt_level=disable"],
        hypotheses="h_constant_folding",
        workspace=tmp_path,
    )
    assert [(c.model, c.flags) for c in results.champions] == [
        (f"m[n={n}]", ("constant_folding",)) for n in (1, 2)
    ]
    assert [cell.search for cell in results.cells] == ["finished"] * 2
    print_results(results, tmp_path)
    out = capsys.readouterr().out
    assert (out.count("ship this folder"), "m: ship this folder, for every size" in out) == (
        1,
        True,
    )
