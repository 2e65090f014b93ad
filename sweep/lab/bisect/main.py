"""`sweep bisect`: the releases, their runtimes, and the loop of one cell over them."""

import math
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from packaging.version import Version

from sweep import cache
from sweep.destinations import data_folder
from sweep.device import runtimes
from sweep.device.host import exclusive
from sweep.errors import MachineError, ModelError, SweepError, choose
from sweep.evaluate.candidate import Rejection
from sweep.evaluate.expectation import with_reference
from sweep.evaluate.protocol import AUTO, Protocol
from sweep.evaluate.setup import Setup, Workers, connect
from sweep.evaluate.status import Status
from sweep.knowledge.store import read_findings
from sweep.lab.bisect.bug_report import write_bug_report
from sweep.lab.bisect.outcome import Bisection, described, learn
from sweep.lab.entries import with_one_size
from sweep.lab.order import options_of
from sweep.lab.outputs import require_new_folder
from sweep.lab.request import Request
from sweep.study.catalog import entries_of
from sweep.study.cell import observed
from sweep.study.journal import Journal
from sweep.study.journal_file import JournalFile
from sweep.study.observations import Check, Time
from sweep.study.observations import Request as Asked
from sweep.study.observer import Observer
from sweep.study.planning import plan_cell
from sweep.study.prepare import connection_of, set_up
from sweep.study.strategies.releases import Answer, Question, answer, bisection
from sweep.study.task import CellTask, Progress
from sweep.targets import CPU, TARGETS, get_target
from sweep.targets.detect import problem_with
from sweep.targets.device import State
from sweep.targets.setup import add_runtime
from sweep.transform.flags.parse import combine, parse_flags
from sweep.transform.variant import builder_key

Requirements = tuple[str, ...]


def bisect(
    request: Request, package: str, ends: tuple[str, str], output: Path | None, progress: Progress
) -> Bisection:
    """The same request goes on from where it was stopped."""
    task, package = _task(request, package)
    flags = parse_flags(request.flags, TARGETS[task.target])
    if any(map(runtimes.names_runtime, (*flags, *task.baseline))):
        raise SweepError("bisect builds its own runtimes. Leave out runtime=NAME.")
    if output:
        require_new_folder(output, "the bug report")
    read_findings(request.workspace, task.target)  # A damaged file stops it in its first second.
    request.workspace.require_writable()
    needs = _requirements(task, package, ends)
    key = cache.key(task.source, task.target, task.baseline, flags, task.options, needs)
    with exclusive(progress.say), cache.within_cap(), _kept_if_stopped(key, needs) as folder:
        setup = set_up(task, folder)
        if setup.model.traits.precompiled:
            raise ModelError(f"{task.source} is precompiled. Bisect the model that it came from.")
        with Workers(setup.logs, setup.protocol.timeout_s) as workers:
            observer = _Installing(task, setup := with_reference(setup, workers), workers, needs)
            question = Question(
                {version: f"runtime={_name(each)}" for version, each in needs.items()},
                flags,
                timed=not setup.preflight,
                tolerance=setup.target.tolerance if setup.target.inexact else math.inf,
            )
            model, device = setup.model, setup.connection.device
            setting = cache.key(model.content, model.data_key, device, builder_key(), cache.root())
            file = JournalFile(folder / "journal.jsonl", setting, scoring="")
            if (journal := file.resume()).observations:
                progress.say(f"Going on after {', '.join(journal.entries)}.")
            strategy = partial(bisection, question)
            for journal in observed(task, observer, strategy, journal, progress):  # noqa: B020
                file.append(journal.observations[-1])
            if journal.device_is_lost:
                raise MachineError(
                    f"{task.target} stopped working. Restart it, and run this again."
                )
            found = answer(question, journal)
            assert isinstance(found, Answer)
            result = described(task, package, question, found, journal)
            cell = plan_cell(task, setup, workers).cell
            result = learn(request.workspace, cell, flags, found, journal, result)
            if output:
                progress.stage("writing the bug report")
                pair = [observer.installed(name, journal) for name in found.pair or ()]
                return write_bug_report(output, task, setup, workers, pair, result)
            return result


def _task(request: Request, package: str) -> tuple[CellTask, str]:
    """With no target named, the first that the package serves."""
    targets = [*map(get_target, request.targets)] or [CPU, *TARGETS.values()]
    package = choose("package", package, dict.fromkeys(p for t in targets for p in t.packages))
    target = next(each for each in targets if package in each.packages)
    entry, *others = with_one_size(entries_of(request.models), request)
    if others:
        raise SweepError(f"bisect takes one model, and this names {1 + len(others)}. Choose one.")
    options = options_of(request, Protocol(iterations=AUTO))
    return CellTask(entry, target.name, options, parse_flags(request.baseline, target), {}), package


def _requirements(task: CellTask, package: str, ends: tuple[str, str]) -> dict[str, Requirements]:
    """By release, the oldest first. The target's other packages stay as they are here."""
    if bad := [end for end in ends if not runtimes.is_release(end)]:
        raise SweepError(f"'{bad[0][:60]}' is no version. Write it as in 1.24.4.")
    first, last = sorted(map(Version, ends))
    if first == last:
        raise SweepError(f"--from and --to are both {first}. Name two releases.")
    if (device := connection_of(task).device).state is State.ABSENT:
        raise SweepError(f"{task.target} is absent here. {device.reason}")
    listed = runtimes.list_releases(package, early=first.is_prerelease or last.is_prerelease)
    if missing := [end for end in (first, last) if end not in listed]:
        known = ", ".join(map(str, listed))
        raise SweepError(f"pip has no {package} {missing[0]} for this Python. It has: {known}.")
    here = {name: device.versions.get(key) for name, key in TARGETS[task.target].packages.items()}
    held = [f"{n}=={v}" for n, v in here.items() if n != package and runtimes.is_release(v)]
    return {str(v): (f"{package}=={v}", *held) for v in listed if first <= v <= last}


def _name(requirements: Requirements) -> str:
    """No user chooses such a name, so it shows that the runtime is a bisection's."""
    return f"bisect-{cache.key(requirements)[:12]}"


@contextmanager
def _kept_if_stopped(key: str, needs: Mapping[str, Requirements]) -> Iterator[Path]:
    """A folder for the journal. It and the runtimes go once there is nothing to go on with."""
    folder, stopped = data_folder() / "bisections" / key, False
    try:
        yield folder
    except (KeyboardInterrupt, MachineError):
        stopped = True
        raise
    finally:
        if not stopped:
            shutil.rmtree(folder, ignore_errors=True)
            for name in filter(runtimes.find_runtime, map(_name, needs.values())):
                runtimes.remove_runtime(name)


class _Installing(Observer):
    """Builds a release's runtime when it is first needed."""

    def __init__(
        self, task: CellTask, setup: Setup, workers: Workers, needs: Mapping[str, Requirements]
    ) -> None:
        super().__init__(task, setup, workers)
        self._needs = {f"runtime={_name(each)}": each for each in needs.values()}

    def observe(self, request: Asked, journal: Journal, tick: Callable[[], None]) -> Any:
        if journal.baseline:  # The witness of every fault.
            self.installed(journal.baseline.name, journal)
        if isinstance(request, Time):
            for name in filter(None, (request.against, *request.names)):
                self.installed(name, journal)
        elif isinstance(request, Check):
            try:
                self._install(request.configuration.flags[-1])
            except MachineError:
                raise
            except SweepError as error:
                return Rejection(Status.UNAVAILABLE, str(error))
            flags = combine(self.setup.baseline_flags, request.configuration.flags)
            connection = connect(self.setup.target, flags, None)
            if connection.device.state is not State.ABSENT and (why := problem_with(connection)):
                return Rejection(Status.UNAVAILABLE, f"It does not even run a tiny model: {why}")
        return super().observe(request, journal, tick)

    def installed(self, release: str, journal: Journal) -> tuple[str, ...]:
        """Its flags. Its runtime may have been removed since it was checked."""
        flags = journal.entries[release].configuration.flags
        self._install(flags[-1])
        return flags

    def _install(self, flag: str) -> None:
        if not runtimes.find_runtime(name := _name(self._needs[flag])):
            shutil.rmtree(runtimes.environment_folder(name), ignore_errors=True)  # Half built.
            add_runtime(name, requirements=self._needs[flag])
