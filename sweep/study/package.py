"""One folder for a model at all its sizes, which holds and compiles each weight once."""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sweep import cache
from sweep.documents import parse, read_json
from sweep.errors import SweepError, printable
from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.status import BASELINE, SAFE_BASELINE
from sweep.files import beside, read_text, replace, write_atomic, writing
from sweep.graph import external, walk
from sweep.graph.load import read_graph
from sweep.results import champions
from sweep.results.cells import CellResult
from sweep.results.records import Champion, Package
from sweep.results.store import file_name
from sweep.results.wording.accuracy import accuracy_text
from sweep.results.wording.gain import size_text
from sweep.study.sessions import render
from sweep.targets import TARGETS
from sweep.transform.flags.parse import is_precision
from sweep.workload.snapshot import model_bytes

_INPUTS = "inputs.npz"


def packaged(results: Iterable[CellResult], run_folder: Path) -> Iterator[CellResult]:
    """The cells of families on targets that can share weights, each with its package."""
    families: dict[str, list[CellResult]] = defaultdict(list)
    for result in results:
        family, target = result.cell.family, TARGETS.get(result.cell.target)
        if family and target and target.shares_weights:
            families[f"{file_name(family, target.name)}.sizes"].append(result)
    for name, sizes in families.items():
        folder, package = run_folder / champions.CHAMPIONS_FOLDER / name, None
        try:
            if folder.exists():  # Of a run that has gone on since.
                champions.make_room(folder)
            if len(sizes) > 1 and all(each.best and each.best.recommended for each in sizes):
                package = _write([member(each, sizes[-1]) for each in sizes], run_folder, folder)
        except SweepError as error:  # Each size's own folder is an answer still.
            warning = f"No folder for all sizes was written. {error}"
            sizes[0] = sizes[0].with_cell(warnings=(*sizes[0].cell.warnings, warning))
        yield from (each.with_cell(package=package) for each in sizes)


def member(size: CellResult, last: CellResult) -> Champion:
    """Its champion. Or, for the last size's precision, what the estimate cannot tell from that."""
    assert size.best and last.best
    close = (s for s in size.cell.shortlist if s.hypothesis not in (BASELINE, SAFE_BASELINE))
    others = (size.best.replace(hypothesis=each.hypothesis, path=each.path) for each in close)
    wanted = set(filter(is_precision, last.flags_of(last.best)))
    for each in (size.best, *others):
        if set(filter(is_precision, size.flags_of(each))) == wanted:
            return each
    return size.best


def _write(members: Sequence[Champion], run_folder: Path, folder: Path) -> Package | None:
    homes = [champions.folder_of(each, run_folder) for each in members]
    settings = [read_json(home / champions.SETTINGS_FILE) for home in homes]
    if not all(each.get("context") for each in settings):
        return None  # The target compiles nothing of some size.
    models = [home / each["model"] for home, each in zip(homes, settings, strict=True)]
    with beside(folder) as aside, writing(folder):
        draft = aside / folder.name
        package = Package(
            path=folder.relative_to(run_folder).as_posix(),
            size_mb=_join_models(models, draft / champions.MODEL_FOLDER) / 1e6,
            apart_mb=sum(map(model_bytes, models)) / 1e6,
        )
        sizes = [_add_size(n, homes[n - 1], each, draft) for n, each in enumerate(settings, 1)]
        contexts = f"sizes-{cache.key([each['context'] for each in sizes])[:12]}"
        listing = {"format": 1, "contexts": contexts, "sizes": sizes}
        write_atomic(draft / champions.SETTINGS_FILE, json.dumps(listing, indent=2) + "\n")
        accuracies = (s["accuracy"] and parse(Accuracy, s["accuracy"], folder) for s in sizes)
        about = listing | {
            "accuracies": [printable(accuracy_text(each)) for each in accuracies],
            "together": size_text(package.size_mb),
            "apart": size_text(package.apart_mb),
            "wheels": TARGETS[members[0].target].wheels,
        }
        for name in ("run.py", "README.md"):
            render(f"sizes.{name}", about, draft / name)
        champions.write_checksums(draft)
        replace(draft, folder)
    return package


def _join_models(models: Sequence[Path], folder: Path) -> int:
    """As 1.onnx, 2.onnx and so on, beside one file that has each tensor once. Returns the bytes."""
    folder.mkdir(parents=True)
    places: dict[bytes, external.Extent | None] = {}
    with (folder / "weights.data").open("wb") as file:
        for number, path in enumerate(models, 1):
            model = read_graph(path)
            for tensor in walk.all_tensors(model):
                if stored := external.extent(tensor):
                    data = stored.read(path.parent)
                    if place := places.get(digest := hashlib.sha256(data).digest()):
                        external.locate(tensor, place)
                    else:
                        external.append(tensor, [data], file)
                        places[digest] = external.extent(tensor)
            write_atomic(folder / f"{number}.onnx", model.SerializeToString())
    return sum(each.stat().st_size for each in folder.iterdir())


def _add_size(number: int, home: Path, settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A champion's code and inputs, under names of their own. Returns its settings there."""
    model, inputs = f"{champions.MODEL_FOLDER}/{number}.onnx", f"inputs_{number}.npz"
    code = read_text(home / "run.py").replace(_INPUTS, inputs)
    code = code.replace(json.dumps(settings["model"], ensure_ascii=False), json.dumps(model))
    write_atomic(folder / f"size_{number}.py", code.replace("run.py", f"size_{number}.py"))
    if (home / _INPUTS).is_file():
        shutil.copyfile(home / _INPUTS, folder / inputs)
    if (home / "lib").is_dir():
        shutil.copytree(home / "lib", folder / "lib", dirs_exist_ok=True)
    return settings | {"model": model}
