"""What Windows knows of the load on its GPUs and NPUs, of energy, and of its lock screen."""

import sys

if sys.platform == "win32":
    import ctypes
    import time
    import uuid
    from ctypes import byref, wintypes

    _ENGINES = r"\GPU Engine(*)\Utilization Percentage"
    _ENERGY = r"\Energy Meter(*)\Energy"
    _PDH_FMT_DOUBLE = 0x200
    _SUB_VIDEO = uuid.UUID("7516b95f-f776-4464-8c53-06167f40cc99").bytes_le
    _VIDEOCONLOCK = uuid.UUID("8ec4b3a5-6868-48c2-be75-4f3044be88a7").bytes_le

    class _Item(ctypes.Structure):
        """PDH_FMT_COUNTERVALUE_ITEM_W."""

        _fields_ = (
            ("name", wintypes.LPWSTR),
            ("status", wintypes.DWORD),
            ("value", ctypes.c_double),
        )

    def engine_loads(interval_s: float) -> dict[str, float]:
        """The percentage by counter instance: one for each process on each engine."""
        return _counter(_ENGINES, interval_s)

    def energy_totals() -> dict[str, float]:
        """Picowatt-hours so far, by channel."""
        return _counter(_ENERGY, 0)

    def _counter(path: str, interval_s: float) -> dict[str, float]:
        pdh, query, counter = ctypes.WinDLL("pdh"), wintypes.HANDLE(), wintypes.HANDLE()
        if pdh.PdhOpenQueryW(None, None, byref(query)):
            return {}
        try:
            if pdh.PdhAddEnglishCounterW(query, path, None, byref(counter)):
                return {}
            pdh.PdhCollectQueryData(query)
            time.sleep(interval_s)
            pdh.PdhCollectQueryData(query)
            size, count, read = wintypes.DWORD(), wintypes.DWORD(), pdh.PdhGetFormattedCounterArrayW
            read(counter, _PDH_FMT_DOUBLE, byref(size), byref(count), None)  # Asks for the size.
            buffer = ctypes.create_string_buffer(size.value)
            if read(counter, _PDH_FMT_DOUBLE, byref(size), byref(count), buffer):
                return {}
            items = (_Item * count.value).from_buffer(buffer)
            return {item.name: item.value for item in items if item.status in (0, 1)}  # Valid, new.
        finally:
            pdh.PdhCloseQuery(query)

    def lock_screen_timeout_s() -> int:
        """After which a locked machine on mains power turns its display off. 0 is never."""
        power, scheme, seconds = ctypes.WinDLL("powrprof"), ctypes.c_void_p(), wintypes.DWORD()
        if power.PowerGetActiveScheme(None, byref(scheme)) == 0:
            power.PowerReadACValueIndex(None, scheme, _SUB_VIDEO, _VIDEOCONLOCK, byref(seconds))
            ctypes.WinDLL("kernel32").LocalFree(scheme)
        return seconds.value

else:

    def engine_loads(interval_s: float) -> dict[str, float]:
        """Linux has no counters that all drivers share."""
        return {}

    def energy_totals() -> dict[str, float]:
        """Linux has its own in files."""
        return {}

    def lock_screen_timeout_s() -> int:
        """Here a dark screen suspends nothing."""
        return 0
