"""Nights through the real command, loop and files, with cells that are made up and take no time.

A model's latency is in its file, so a night can only compare with one that it has really kept.
"""

import json
import shutil
from xml.etree import ElementTree

import onnx

from sweep import cache
from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.placement import Placement
from sweep.results.cells import CellResult
from sweep.results.records import Champion
from sweep.study.task import Aim
from sweep.workload.snapshot import snapshot
from sweep.workload.sources import fetch
from tests.lab import rig
from tests.results import sample

THRESHOLD = 0.2
INT8, FAST = "precision=int8_dynamic", "threads=2"


class Lab:
    def __init__(self, cli, folder, monkeypatch):
        self.cli, self.folder = cli, folder
        self.device, self.slowdown = sample.DEVICE, 1.0
        self.stop_at, self.extra_runs = None, 0
        self.names = []
        monkeypatch.setenv("SWEEP_CACHE_DIR", str(folder / "cache"))
        monkeypatch.setattr("sweep.lab.local.run_cell", self._sweep)
        monkeypatch.setattr("sweep.lab.nightly.inquiry.run_cell", self._inquire)

    def model(self, ms, name="net", gains=None, **faults):
        """`gains` has the ratios of flags. `wrong`, `misses` and `fails` name one or `baseline`."""
        path = rig.dense(self.folder / f"{name}.onnx", width=2)
        model = onnx.load(path)
        model.doc_string = json.dumps({"ms": ms, "gains": gains or {}, **faults})
        onnx.save(model, path)
        self.names += [name] * (name not in self.names)

    def night(self, *options):
        """The exit status. The confirmed alarms are then in `alarms`."""
        models = "".join(f'[[models]]\nsource = "{name}.onnx"\n' for name in self.names)
        text = f'targets = ["cpu"]\n[protocol]\nthreshold = {THRESHOLD}\n{models}'
        (self.folder / "lab.toml").write_text(text, encoding="utf-8")
        self.extra_runs = 0
        status, out, self.err = self.cli("nightly", "--catalog", "lab.toml", "--json", *options)
        if out:
            document = json.loads(out)
            self.run = self.folder / "results" / document["run"]["id"]
            self.alarms = [alarm for alarm in document["alarms"] if alarm["confirmed"]]
            failed = ElementTree.parse(self.run / "junit.xml").findall(".//failure")
            errors = [cell["error"] for cell in document["cells"] if cell["error"]]
            messages = [each.get("message") for each in failed]
            assert [m for m in messages if m not in errors] == [a["summary"] for a in self.alarms]
            assert set(errors) <= set(messages)
        return status

    def said(self):
        return [(alarm["subject"], alarm["kind"]) for alarm in self.alarms]

    def empty_cache(self):
        shutil.rmtree(cache.root())

    def _sweep(self, task, _folder, _progress):
        if task.model.name == self.stop_at:
            self.stop_at = None
            raise KeyboardInterrupt
        cell, plan = self._read(task)
        ms = self._ms(plan, ())
        trials = [self._trial(cell, plan, "baseline", (), ms)]
        if trials[0].status != "timed":
            trials.append(sample.timed(cell, "safe_baseline", ("disable=X",), 1.0, ms))
        champions = [Champion(model=cell.model, target="cpu", flags=trials[-1].flags)]
        for flag, ratio in plan["gains"].items():
            trials.append(self._trial(cell, plan, f"h_{flag}", (flag,), ms))
            if ratio < 1 - THRESHOLD and flag not in plan.values():
                best = {"flags": (flag,), "ratio": ratio, "ratio_ci": (ratio, ratio)}
                best["hypothesis"] = f"h_{flag}"
                champion = champions[0].replace(**best, exact=flag != INT8)
                champions = [champion] if champion.exact else [*champions, champion]
        champions[-1] = champions[-1].replace(recommended=True)
        return CellResult(cell=cell, trials=self._as_run(trials, plan), champions=champions)

    def _inquire(self, task, _folder, _progress):
        self.extra_runs += 1
        cell, plan = self._read(task)
        ms = self._ms(plan, task.baseline)
        trials = [sample.timed(cell, "baseline", (), 1.0, ms)]
        if task.aim is Aim.CHECK:
            trials.append(self._trial(cell, plan, "champion", task.hypotheses["champion"], ms))
        for rival in task.rivals:
            ratio = self._ms(_plan(rival.model.copies[""]), rival.flags) / ms
            verdict = "slower" if ratio > 1 + THRESHOLD else "same"
            trials.append(sample.timed(cell, rival.name, rival.flags, ratio, ms, verdict=verdict))
        return CellResult(cell=cell, trials=self._as_run(trials, plan))

    def _as_run(self, trials, plan):
        """On an emulator, a millisecond is a million cycles."""
        if self.device.state != "emulated":
            return trials
        placement = Placement(**{"partitions": 1} | plan.get("placement", {}))
        same = {"status": "estimated", "emulated": True, "median_ms": None, "placement": placement}
        return [
            t.replace(**same, cycles=round(t.median_ms * 1e6)) if t.status == "timed" else t
            for t in trials
        ]

    def _read(self, task):
        copy = snapshot(task.model.copies.get("") or fetch(task.source).path)
        fields = {"source": task.source, "content": copy.content, "device": self.device}
        return sample.cell(task.model.name, **fields), _plan(copy.path)

    def _ms(self, plan, flags):
        ratio = next((plan["gains"][flag] for flag in flags if flag in plan["gains"]), 1)
        return plan["ms"] * ratio * self.slowdown

    def _trial(self, cell, plan, name, flags, baseline_ms):
        subject = flags[0] if flags else "baseline"
        for fault, status in (("wrong", "wrong_output"), ("fails", "crashed")):
            if plan.get(fault) == subject:
                return sample.trial(cell, name, flags, status, reason="Broken.", confirmed=True)
        meets = plan.get("misses") != subject
        accuracy = Accuracy(samples=9, held_out=True, origin="generated", meets=meets)
        ratio = self._ms(plan, flags) / baseline_ms
        return sample.timed(cell, name, flags, ratio, baseline_ms, accuracy=accuracy)


def _plan(path):
    return json.loads(onnx.load(path).doc_string)
