"""The calls that differ between Windows and the rest, each beside its twin."""

import ctypes
import functools
import os
import platform
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import psutil

Action = Literal["suspend", "resume", "kill"]
IS_WINDOWS: bool = sys.platform == "win32"
PYTHON_PATHS = ("PYTHONPATH", "PYTHONHOME")
OWN_GROUP: dict[str, Any]
"""Popen's arguments for a child that Ctrl-C does not reach: it would read as a crash."""

if sys.platform == "win32":
    import tempfile
    import winreg
    from ctypes import wintypes

    OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE
    _MACHINE_ARM64 = 0xAA64
    _DEVICE_CLASSES = {
        "gpu": "{4d36e968-e325-11ce-bfc1-08002be10318}",
        "npu": "{f01a9d53-3ff6-48d2-9f97-c8a7004be10c}",
    }

    @functools.cache
    def _job() -> wintypes.HANDLE:
        """A Job object that ends its processes when its one handle closes, with this process."""
        job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
        limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, on 64 bits.
        limits[4] = 0x2000  # LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        if not _kernel.SetInformationJobObject(job, 9, limits, ctypes.sizeof(limits)):
            raise ctypes.WinError(ctypes.get_last_error())
        return job

    def end_with_us(pid: int) -> None:
        # 0x101 is PROCESS_SET_QUOTA and PROCESS_TERMINATE.
        if process := _kernel.OpenProcess(0x101, False, pid):
            _kernel.AssignProcessToJobObject(_job(), wintypes.HANDLE(process))
            _kernel.CloseHandle(wintypes.HANDLE(process))

    def control_group(pid: int, action: Action) -> None:
        """Act on a child of OWN_GROUP, and on the processes that it has started."""
        with suppress(psutil.Error):
            leader = psutil.Process(pid)
            for process in (leader, *leader.children(recursive=True)):
                with suppress(psutil.Error):
                    getattr(process, action)()

    @contextmanager
    def awake() -> Iterator[None]:
        # The display too: on Snapdragons, Modern Standby begins when the screen goes off.
        continuous, system_and_display = 0x80000000, 0x3
        _kernel.SetThreadExecutionState(wintypes.DWORD(continuous | system_and_display))
        try:
            yield
        finally:
            _kernel.SetThreadExecutionState(wintypes.DWORD(continuous))

    def is_arm64_windows() -> bool:
        """Asks the host: an x64 Python there reports AMD64."""
        process, native = wintypes.USHORT(), wintypes.USHORT()
        _kernel.IsWow64Process2(wintypes.HANDLE(-1), ctypes.byref(process), ctypes.byref(native))
        return native.value == _MACHINE_ARM64

    def shared_folder() -> Path:
        """A folder for every account. In ProgramData, others can only read what one creates."""
        folder = Path(os.environ.get("PROGRAMDATA") or tempfile.gettempdir(), "onnx-sweep")
        with suppress(OSError):  # It exists, or the caller will report that it cannot write.
            folder.mkdir()
            icacls = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "icacls.exe")
            grant = "*S-1-5-11:(OI)(CI)M"  # Authenticated users may modify it and its files.
            subprocess.run([icacls, folder, "/grant", grant], capture_output=True, check=False)
        return folder

    def is_wine() -> bool:
        return hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")

    def _registry(key: str, name: str) -> str:
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as opened:
            return str(winreg.QueryValueEx(opened, name)[0]).strip()
        return ""

    def processor_name() -> str:
        key = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        return _registry(key, "ProcessorNameString") or platform.machine()

    def drivers(kind: str) -> dict[str, str]:
        """The driver's version for each installed `gpu` or `npu`, by its description."""
        parent = rf"SYSTEM\CurrentControlSet\Control\Class\{_DEVICE_CLASSES[kind]}"
        keys = (rf"{parent}\{index:04}" for index in range(32))
        found = {_registry(key, "DriverDesc"): _registry(key, "DriverVersion") for key in keys}
        return {name: version for name, version in found.items() if name and version}

    def saves_power() -> bool:
        """Whether the power plan, or the power mode on top of it, is the one that saves most."""
        key = r"SYSTEM\CurrentControlSet\Control\Power\User\PowerSchemes"
        active = {_registry(key, n) for n in ("ActivePowerScheme", "ActiveOverlayAcPowerScheme")}
        savers = {"a1841308-3541-4fab-bc81-f71556f20b4a", "961cc777-2547-4f9d-8174-7d86181b8a7a"}
        return bool({name.lower() for name in active} & savers)

    def peak_memory_bytes(process: psutil.Process) -> int:
        return int(process.memory_info().peak_wset)

else:
    OWN_GROUP = {"process_group": 0}

    def end_with_us(pid: int) -> None:
        """Here the worker sees to this itself, with PR_SET_PDEATHSIG."""

    def control_group(pid: int, action: Action) -> None:
        signals = {"suspend": signal.SIGSTOP, "resume": signal.SIGCONT, "kill": signal.SIGKILL}
        with suppress(OSError):
            os.killpg(pid, signals[action])

    @contextmanager
    def awake() -> Iterator[None]:
        """Here the scheduler or the user holds the machine awake, as with systemd-inhibit."""
        yield

    def is_arm64_windows() -> bool:
        return False

    def shared_folder() -> Path:
        """Not TMPDIR, which differs between users."""
        return Path("/tmp")

    def is_wine() -> bool:
        return False

    def _field(path: str, pattern: str) -> str:
        with suppress(OSError):
            found = re.search(pattern, Path(path).read_text(encoding="utf-8"), re.MULTILINE)
            return found[1] if found else ""
        return ""

    def processor_name() -> str:
        return _field("/proc/cpuinfo", r"^model name\s*: (.+)") or platform.machine()

    def drivers(kind: str) -> dict[str, str]:
        """Linux ships the drivers of Qualcomm's chips with its kernel."""
        return {f"Qualcomm {kind}": platform.release()}

    def saves_power() -> bool:
        return _field("/sys/firmware/acpi/platform_profile", r"(\S+)") == "low-power"

    def peak_memory_bytes(process: psutil.Process) -> int:
        peak_kb = _field(f"/proc/{process.pid}/status", r"^VmHWM:\s*(\d+)")
        return int(peak_kb) * 1024 if peak_kb else process.memory_info().rss
