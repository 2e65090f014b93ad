"""JUnit XML for CI: a suite a cell. A slow or failing hypothesis is a result, not a failure."""

import re
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from sweep.errors import printable
from sweep.evaluate.status import Status
from sweep.report.answer import outcome
from sweep.results.cells import CellResult, cell_results
from sweep.results.records import Results
from sweep.results.wording.text import change_text

_NOT_RUN = (Status.SKIPPED, Status.NO_OP, Status.UNAVAILABLE, Status.PLANNED)
_CHECKS = {
    "wrong_output": "computes the right outputs",
    "missed_limit": "meets its accuracy limit",
    "fails": "still runs",
    "fallback": "keeps its nodes on the target",
    "cycles": "keeps its estimated cycles",
    "slower": "against earlier nights",
}
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def junit(results: Results) -> str:
    root = Element("testsuites", name=_text(f"sweep {results.run.id}"))
    root.extend([_suite(view) for view in cell_results(results)])
    _count(root, results.run.wall_s)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(view: CellResult) -> Element:
    suite = Element("testsuite", name=_text(view.title))
    _case(suite, view, "swept", "failure" if view.cell.error else None, view.cell.error or "")
    seen: Counter[str] = Counter()
    for alarm in view.alarms:
        name = f"{alarm.subject} {_CHECKS.get(alarm.kind, alarm.kind)}"
        seen[name] += 1  # CI tools show one of several cases that share a name.
        name += f" ({seen[name]})" if seen[name] > 1 else ""
        _case(suite, view, name, "failure" if alarm.confirmed else None, alarm.summary)
    for trial in view.trials:
        change = change_text(trial.ratio, trial.ratio_ci)
        parts = outcome(trial), change, trial.reason, trial.cause, *view.marks
        result = "skipped" if trial.status in _NOT_RUN else None
        _case(suite, view, trial.hypothesis, result, "; ".join(filter(None, parts)))
    _count(suite, view.cell.wall_s)
    return suite


def _case(suite: Element, view: CellResult, name: str, result: str | None, message: str) -> None:
    classname = _text(f"{view.cell.target}.{view.cell.model}")
    case = SubElement(suite, "testcase", classname=classname, name=_text(name))
    if result:
        SubElement(case, result, message=_text(message))
    elif message:
        SubElement(case, "system-out").text = _text(message)


def _count(element: Element, wall_s: float) -> None:
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
    element.set("errors", "0")
    element.set("time", f"{wall_s:.3f}")


def _text(text: str) -> str:
    return _NOT_XML.sub("\ufffd", printable(text))
