import codecs
import datetime
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.errors import SweepError
from sweep.lab.nightly.schedule import windows
from sweep.lab.nightly.schedule.scheduler import ScheduledJob

AWKWARD = [
    "C:\\größe 出力\\",
    "%PATH%",
    "100%%",
    "$(Arg0)",
    'a "b" \\"c',
    "<&>\\%OS%\\",
    "",
    "a^b|c",
]


def job(*arguments, program="C:\\Program Files\\python.exe", logged_on=False):
    return ScheduledJob("night", (program, *arguments), datetime.time(2, 30), logged_on)


def text_of(xml, tag):
    return ElementTree.fromstring(xml).findtext(f".//{{*}}{tag}")


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("Priority", "4"),
        ("WakeToRun", "true"),
        ("DisallowStartIfOnBatteries", "false"),
        ("StopIfGoingOnBatteries", "false"),
        ("LogonType", "S4U"),
        ("DaysInterval", "1"),
        ("Command", '"C:\\Program Files\\python.exe"'),
    ],
)
def test_the_task_runs_unattended_at_normal_priority(tag, expected):
    assert text_of(windows.render(job()), tag) == expected


def test_a_logged_on_task_runs_in_the_session():
    assert text_of(windows.render(job(logged_on=True)), "LogonType") == "InteractiveToken"


def test_schtasks_gets_utf16(monkeypatch):
    files = []
    monkeypatch.setattr(windows, "call", lambda *c, fix: files.append(Path(c[-1]).read_bytes()))
    windows.register(job("<出力 &>"))
    assert files[0].startswith(codecs.BOM_UTF16_LE)
    assert text_of(files[0], "Arguments") == '"<出力 &>"'
    assert text_of(files[0], "StartBoundary").endswith("T02:30:00")


@given(st.lists(st.text('%$()"\\ aé'), max_size=4))
def test_no_argument_reads_as_a_variable(arguments):
    line = text_of(windows.render(job(*arguments)), "Arguments")
    assert not re.search(r'%[^"%]*%|\$[($]', line)


@pytest.mark.skipif(os.name != "nt", reason="needs Windows")
def test_arguments_reach_python_unchanged():
    import winreg

    echo = "import json, sys; print(json.dumps(sys.argv[1:]))"
    xml = windows.render(job("-c", echo, *AWKWARD, program=sys.executable))
    line = winreg.ExpandEnvironmentStrings(f"{text_of(xml, 'Command')} {text_of(xml, 'Arguments')}")
    assert json.loads(subprocess.check_output(line)) == AWKWARD


@pytest.mark.parametrize("program", ["C:\\%OS%\\python.exe", "C:\\" + "p" * 300, "C:\\a\nb"])
def test_a_program_that_cannot_be_named_is_refused(program):
    with pytest.raises(SweepError):
        windows.render(job(program=program))


def test_the_account_is_the_processs_own_even_in_an_ssh_login(monkeypatch):
    monkeypatch.setenv("USERDOMAIN", "WORKGROUP")
    monkeypatch.setenv("USERNAME", "someone")
    monkeypatch.setattr(windows.psutil.Process, "username", lambda _: "LAPTOP\\ada")
    assert text_of(windows.render(job()), "UserId") == "LAPTOP\\ada"
