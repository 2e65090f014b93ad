"""The Task Scheduler of Windows, through schtasks and a task's XML."""

import datetime
import re
from xml.etree import ElementTree

import psutil

from sweep import cache
from sweep.errors import SweepError
from sweep.files import write_atomic
from sweep.lab.nightly.schedule.scheduler import ScheduledJob, attempt, call

_NAMESPACE = "http://schemas.microsoft.com/windows/2004/02/mit/task"
_LONGEST_COMMAND = 260
_SETTINGS = {
    "MultipleInstancesPolicy": "IgnoreNew",
    "DisallowStartIfOnBatteries": "false",
    "StopIfGoingOnBatteries": "false",
    "StartWhenAvailable": "false",  # A missed night would be timed while someone works.
    "WakeToRun": "true",
    "ExecutionTimeLimit": "PT23H",  # So that a stuck night never blocks the next.
    "Priority": "4",  # Normal. The default, 7, is low, for memory and disk too.
}
_LOOK = "Look at the task in Task Scheduler."

Tree = dict[str, "str | Tree"]


def render(job: ScheduledJob) -> str:
    """ASCII without a declaration, which stays valid in whatever encoding a shell saves it."""
    return ElementTree.tostring(_task(job)).decode("ascii") + "\n"


def register(job: ScheduledJob) -> tuple[str, ...]:
    fix = _LOOK if job.logged_on else "Use an administrator's terminal, or add --logged-on."
    with cache.scratch() as folder:
        write_atomic(file := folder / "task.xml", ElementTree.tostring(_task(job), "UTF-16"))
        call("schtasks", "/create", "/f", "/tn", job.name, "/xml", str(file), fix=fix)
    waking = "It wakes the machine if the power plan allows wake timers."
    return (waking, "It runs only while you are logged on.") if job.logged_on else (waking,)


def start(name: str) -> None:
    call("schtasks", "/run", "/tn", name, fix=_LOOK)


def status(name: str) -> str | None:
    done = attempt("schtasks", "/query", "/tn", name, "/v", "/fo", "list")
    return None if done.returncode else done.stdout


def unregister(name: str) -> None:
    call("schtasks", "/delete", "/f", "/tn", name, fix="Use an administrator's terminal.")


def quote(argument: str) -> str:
    """One argument, safe from the C runtime's splitting and from the scheduler's expansion.

    `%NAME%` and `$(Arg0)` have no escape. So `%` and `$` go outside the quotes, where the
    scheduler finds `%"NAME"%`, which is no variable, and the program gets the pieces joined.
    """
    if re.fullmatch(r"[\w.:/\\-]+", argument):
        return argument
    pieces = re.split("([%$])", argument)
    pieces[::2] = (_in_quotes(piece) for piece in pieces[::2])
    return "".join(pieces)


def _in_quotes(text: str) -> str:
    doubled = re.sub(r'(\\+)(?="|$)', r"\1\1", text)  # Backslashes escape only before a quote.
    return '"' + doubled.replace('"', '\\"') + '"'


def _task(job: ScheduledJob) -> ElementTree.Element:
    task = ElementTree.Element("Task", xmlns=_NAMESPACE, version="1.3")
    _grow(
        task,
        {
            "RegistrationInfo": {"Description": "Added by `sweep schedule install`."},
            "Triggers": _triggers(job.at),
            "Principals": {"Principal": _principal(job)},
            "Settings": {**_SETTINGS},
            "Actions": {"Exec": _action(job)},
        },
    )
    for principal in task.iter("Principal"):
        principal.set("id", "User")
    for actions in task.iter("Actions"):
        actions.set("Context", "User")
    ElementTree.indent(task)
    return task


def _triggers(at: datetime.time | None) -> Tree:
    if at is None:
        return {}
    first = datetime.datetime.combine(datetime.date.today(), at)  # No zone means local time.
    daily: Tree = {"DaysInterval": "1"}
    return {"CalendarTrigger": {"StartBoundary": first.isoformat(), "ScheduleByDay": daily}}


def _principal(job: ScheduledJob) -> Tree:
    """S4U runs while the user is logged off, and stores no password."""
    # The account of our token. In an SSH login USERDOMAIN is WORKGROUP, which names none.
    account = psutil.Process().username()
    logon = "InteractiveToken" if job.logged_on else "S4U"
    return {"UserId": account, "LogonType": logon, "RunLevel": "LeastPrivilege"}


def _action(job: ScheduledJob) -> Tree:
    program, *arguments = job.command
    if re.search(r"%.*%|\$\(", program) or len(program) + 2 > _LONGEST_COMMAND:
        raise SweepError(
            f"Task Scheduler cannot run {program}. Install sweep at a shorter path without % or $."
        )
    return {"Command": f'"{program}"', "Arguments": " ".join(map(quote, arguments))}


def _grow(parent: ElementTree.Element, tree: Tree) -> None:
    for tag, content in tree.items():
        child = ElementTree.SubElement(parent, tag)
        if isinstance(content, str):
            child.text = content
        else:
            _grow(child, content)
