import datetime
import os
import re
import shlex
import shutil
import subprocess

import pytest

from sweep.errors import SweepError
from sweep.lab.nightly.schedule import systemd
from sweep.lab.nightly.schedule.scheduler import ScheduledJob

AWKWARD = ["/a b/größe", "%h 100%", "${HOME}", "$HOME", 'it\'s "so"', "back\\n\\", ";", "#x"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_takes_the_units_and_reads_the_arguments_unchanged(tmp_path):
    program = shutil.copy(shutil.which("true"), tmp_path / "my 100% $python")
    units = systemd.units(
        ScheduledJob("night", (str(program), *AWKWARD), datetime.time(2, 30), False)
    )
    for name, text in units.items():
        (tmp_path / name).write_text(text, encoding="utf-8")

    def verify(level):
        environment = os.environ | {"SYSTEMD_LOG_LEVEL": level, "XDG_RUNTIME_DIR": str(tmp_path)}
        command = ["systemd-analyze", "--user", "verify", *(tmp_path / name for name in units)]
        done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    assert "night." not in verify("warning")
    dump = verify("debug")
    assert "OnCalendar: *-*-* 02:30:00" in dump
    line = re.search("Command Line: (.*python.*)", dump)[1].replace("\\$", "$")
    assert shlex.split(line) == [str(program), *AWKWARD]


@pytest.mark.parametrize("command", [("/it's/python",), ("/python", "a\nExecStart=/bin/evil")])
def test_what_a_unit_cannot_hold_is_refused(command):
    with pytest.raises(SweepError):
        systemd.units(ScheduledJob("night", command, None, False))
