"""The worker: loads one model, runs it and times it, as its supervisor asks.

It runs in any runtime, so it imports nothing of sweep's: only numpy, onnxruntime and a
provider's plug-in. Requests and replies are lines of JSON.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import importlib.util
import json
import math
import os
import platform
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

REPLY_MARK = b"\x1esweep "
_PR_SET_PDEATHSIG = 1
_ERROR_SEVERITY = 3  # Logging at WARNING has made QNN models seven times slower.
_BFLOAT16 = "tensor(bfloat16)"
_PATH_KEYS = ("ep.context_file_path", "profiling_file_path", "framework_op_trace_dir")
_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}


def serve(operations: Callable[[], Mapping[str, Callable[..., Any]]]) -> None:
    """Answer requests until the supervisor hangs up."""
    requests, channel = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # The user's code may read stdin.
    os.dup2(2, 1)  # Providers write to stdout; that belongs in the log.
    _bind_to_machine()

    def reply(**message: Any) -> None:
        channel.write(b"\n" + REPLY_MARK + json.dumps(message).encode("ascii") + b"\n")
        channel.flush()

    known = operations()
    reply(result=os.getpid())
    for line in requests:
        request = json.loads(line)
        try:
            reply(result=known[request["operation"]](**request["arguments"]))
        except Exception as error:  # noqa: BLE001 - whatever a provider raises is a result.
            traceback.print_exc()
            reply(error=str(error) or type(error).__name__, kind=type(error).__name__)
    os._exit(0)  # Some providers crash while they are torn down.


def _bind_to_machine() -> None:
    if sys.platform == "linux":
        # A suspended or hung worker cannot notice that its parent died.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.SetErrorMode(0x0003)  # A crash must end the process, not open a dialog.
        # ProcessPowerThrottling (4): version 1, control the execution speed, do not throttle it.
        state = (ctypes.c_ulong * 3)(1, 1, 0)
        kernel.SetProcessInformation(ctypes.c_void_p(-1), 4, state, ctypes.sizeof(state))


def _version_of(package: str) -> str:
    from importlib.metadata import version  # Slow to import, and few plug-ins need it.

    return version(package)


def _with_relative_paths(job: dict[str, Any]) -> dict[str, Any]:
    """Change to the folder that a plug-in writes to or reads from, and name its files from there.

    On Windows, QNN reads a UTF-8 path in the ANSI code page, which breaks a non-ASCII user name.
    """
    tables = {name: job[name] for name in ("config", "provider_options")}
    paths = {
        key: table[key]
        for table in tables.values()
        for key in _PATH_KEYS
        if Path(table.get(key, "")).is_absolute()
    }
    if not paths and job["plugin"]:  # It opens a context's binary by the path of the model.
        os.chdir(Path(job["model"]).parent)
        return job | {"model": Path(job["model"]).name}
    if not paths:
        return job
    os.chdir(folder := Path(next(iter(paths.values()))).parent)
    near = {key: os.path.relpath(path, folder) for key, path in paths.items()}
    return job | {name: {k: near.get(k, v) for k, v in t.items()} for name, t in tables.items()}


def _in_short_folder(library: str) -> str:
    """QNN's plug-in does not load from a path beyond the ANSI code page. A short name is in it."""
    if sys.platform == "win32" and not library.isascii():
        file, short = Path(library), ctypes.create_unicode_buffer(2**15)
        if ctypes.windll.kernel32.GetShortPathNameW(str(file.parent), short, len(short)):
            return str(Path(short.value, file.name))
    return library


def _beside(name: str) -> Any:
    """This folder is not on the path, where its modules would hide those of a user's code."""
    spec = importlib.util.spec_from_file_location(name, Path(__file__).with_name(f"{name}.py"))
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


class Operations:
    """The operations. One model or one pipeline is loaded at a time."""

    registered: ClassVar[set[str]] = set()

    def __init__(self) -> None:
        import numpy
        import onnxruntime

        self.np, self.ort = numpy, onnxruntime
        self.ort.set_default_logger_severity(_ERROR_SEVERITY)
        self.session: Any = None
        self.feed: dict[str, Any] = {}
        self.adapter: Any = None
        self.run_options: Any = None
        self.timed: Callable[[], Any] | None = None
        self.pipeline: Any = None

    def operations(self) -> dict[str, Callable[..., Any]]:
        def of_loaded(name: str, **arguments: Any) -> Any:
            return getattr(self.pipeline or self, name)(**arguments)

        names = "save_outputs", "time", "end_profile", "record", "rehearse"
        loaded = {name: functools.partial(of_loaded, name) for name in names}
        return {"describe": self.describe, "load": self.load, **loaded}

    def describe(self, provider: str, plugin: str | None) -> dict[str, Any]:
        """What this runtime has for a provider."""
        core = sys.modules.get("numpy._core._multiarray_umath")
        features = getattr(core, "__cpu_features__", {})
        return {
            "processor_features": [name for name, present in features.items() if present],
            "plugin": self._register(provider, plugin) if plugin else {},
            "onnxruntime": self.ort.__version__,
            "providers": self.ort.get_available_providers(),
            "python_build": sys.version + platform.machine() * (sys.platform != "win32"),
            "adapters": [
                {
                    "kind": found.device.type.name.lower(),
                    "vendor_id": found.device.vendor_id,
                    "metadata": {**found.device.metadata, **found.ep_metadata, **found.ep_options},
                }
                for found in self._adapters(provider)
            ],
        }

    def _adapters(self, provider: str) -> list[Any]:
        listed = self.ort.get_ep_devices() if hasattr(self.ort, "get_ep_devices") else []
        return [found for found in listed if found.ep_name == provider]

    def _register(self, provider: str, plugin: str) -> dict[str, str]:
        """`plugin` is `package:NAME`, `winml` or the path of a library."""
        own_dll = Path(self.ort.__file__).with_name("capi") / "onnxruntime.dll"
        if own_dll.is_file():
            ctypes.CDLL(str(own_dll))  # Or the plug-in may bind to the one in System32.
        found = {"library": plugin}
        if plugin.startswith("package:"):
            package = __import__(plugin.partition(":")[2])
            sdk = getattr(getattr(package, "build_and_package_info", None), "qnn_version", "")
            version = getattr(package, "__version__", "") or _version_of(package.__name__)
            found = {"library": package.get_library_path(), "provider": version}
            found["sdk"] = sdk
        elif plugin == "winml":
            import windowsml

            self.catalog = windowsml.EpCatalog()  # Kept open: releasing it has crashed.
            offered = [p for p in self.catalog.find_all_providers() if p.name == provider]
            if not offered:
                raise LookupError(f"Windows ML offers no {provider} on this machine")
            offered[0].ensure_ready()
            found = {"library": str(offered[0].library_path)}
        self.ort.register_execution_provider_library(provider, _in_short_folder(found["library"]))
        self.registered.add(provider)
        return found

    def load(self, job: dict[str, Any]) -> dict[str, Any]:
        """Create the session. Returns the time that took, and where each node was placed."""
        self.session = self.timed = self.adapter = self.pipeline = None
        if job["components"]:
            self.pipeline = _beside("standalone_pipeline").Pipeline(job, Operations)
            return dict(self.pipeline.loaded)
        job = _with_relative_paths(job)
        options, providers = self._options(job), None
        if job["plugin"]:
            # Naming a plug-in in `providers` would run on the CPU without a word.
            if job["provider"] not in self.registered:
                self._register(job["provider"], job["plugin"])
            self.adapter = self._adapters(job["provider"])[job["adapter"]]
            options.add_provider_for_devices([self.adapter], job["provider_options"])
        else:
            providers = [(job["provider"], job["provider_options"])]
        start = time.perf_counter()
        self.session = self.ort.InferenceSession(
            job["model"],
            options,
            providers,
            disabled_optimizers=set(job["disabled"]) or None,
            enable_fallback=0,
        )
        create_ms = (time.perf_counter() - start) * 1000
        self.session.disable_fallback()
        self.feed = self.read_arrays(job["inputs"]) if job["inputs"] else {}
        self.io_binding = job["io_binding"]
        self.run_options = self.ort.RunOptions() if job["run_options"] else None
        for key, value in job["run_options"].items():
            self.run_options.add_run_config_entry(key, value)
        return {"create_ms": create_ms, "parts": self._parts()}

    def _options(self, job: dict[str, Any]) -> Any:
        options = self.ort.SessionOptions()
        options.log_severity_level = _ERROR_SEVERITY
        level = getattr(self.ort.GraphOptimizationLevel, _LEVELS[job["opt_level"]])
        options.graph_optimization_level = level
        options.intra_op_num_threads = job["threads"] or 0
        options.enable_mem_pattern = job["mem_pattern"]
        options.enable_cpu_mem_arena = job["mem_arena"]
        config = {**job["config"], "session.record_ep_graph_assignment_info": "1"}
        if job["save_optimized"]:
            options.optimized_model_filepath = job["save_optimized"]
            config["session.optimized_model_external_initializers_file_name"] = "weights"
        if job["profile"]:
            options.enable_profiling, options.profile_file_prefix = True, job["profile"]
        for key, value in config.items():
            options.add_session_config_entry(key, value)
        for library in job["op_libraries"]:
            options.register_custom_ops_library(library)
        return options

    def _parts(self) -> list[Any] | None:
        if not hasattr(self.session, "get_provider_graph_assignment_info"):
            return None
        return [
            (part.ep_name, [(node.name, node.op_type) for node in part.get_nodes()])
            for part in self.session.get_provider_graph_assignment_info()
        ]

    def read_arrays(self, path: str) -> dict[str, Any]:
        with self.np.load(path, allow_pickle=False) as saved:
            arrays = {str(name): saved[f"arr_{i}"] for i, name in enumerate(saved["names"])}
        return {k: v.astype(object) if v.dtype.kind == "U" else v for k, v in arrays.items()}

    def save_outputs(
        self, path: str, jitter: float = 0, inputs: str | None = None, exact: Sequence[str] = ()
    ) -> float:
        """Run once, with float inputs off by about `jitter`. Returns the run's milliseconds."""
        noise = self.np.random.default_rng(0)
        feed = self.read_arrays(inputs) if inputs else dict(self.feed)
        for name, array in feed.items():
            if jitter and array.dtype.kind == "f" and name not in exact:
                moved = array * (1 + jitter * noise.standard_normal(array.shape))
                feed[name] = self.np.asarray(moved, array.dtype)
        run = self._runner(feed)
        start = time.perf_counter()
        outputs = run()
        run_ms = (time.perf_counter() - start) * 1000
        flat = {
            name: array
            for output, value in zip(self.session.get_outputs(), outputs, strict=True)
            for name, array in self._flatten(output.name, value)
        }
        self.save_arrays(path, flat)
        return run_ms

    def save_arrays(self, path: str, arrays: Mapping[str, Any]) -> None:
        self.np.savez(path, *arrays.values(), names=self.np.array(list(arrays), dtype=str))

    def end_profile(self) -> str:
        """Write the profile of the runs so far. Returns its path."""
        return str(self.session.end_profiling())

    def _runner(self, feed: dict[str, Any]) -> Callable[[], Any]:
        """The call that runs the model. NumPy has no bfloat16 for `run` to return."""
        if self.io_binding:
            return self._bound_runner(feed)
        if all(output.type != _BFLOAT16 for output in self.session.get_outputs()):
            return functools.partial(self.session.run, None, feed, self.run_options)
        wrap = self.ort.OrtValue.ortvalue_from_numpy
        values = {name: wrap(array) for name, array in feed.items()}
        return functools.partial(self.session.run_with_ort_values, None, values, self.run_options)

    def _bound_runner(self, feed: dict[str, Any]) -> Callable[[], Any]:
        """Each run fills and binds its inputs, as new data needs: a GPU uploads them then."""
        binding, results = self.session.io_binding(), self.session.run(None, feed, self.run_options)
        inputs = [(name, array, self._buffer(array)) for name, array in feed.items()]
        outputs = [self._buffer(result) for result in results]
        for output, buffer in zip(self.session.get_outputs(), outputs, strict=True):
            binding.bind_ortvalue_output(output.name, buffer)

        def run() -> list[Any]:
            for name, array, buffer in inputs:
                buffer.update_inplace(array)
                binding.bind_ortvalue_input(name, buffer)
            self.session.run_with_iobinding(binding, self.run_options)
            binding.synchronize_outputs()
            return outputs

        return run

    def _buffer(self, like: Any) -> Any:
        if not isinstance(like, self.np.ndarray) or like.dtype.kind == "O":
            raise TypeError("io_binding needs inputs and outputs that are tensors of numbers.")
        where = {}
        if self.io_binding == "shared":
            kind = self.ort.OrtDeviceMemoryType.HOST_ACCESSIBLE
            where["memory_info"] = self.adapter and self.adapter.memory_info(kind)
            if where["memory_info"] is None:
                raise LookupError("The provider offers no shared memory on this device.")
        return self.ort.OrtValue.ortvalue_from_shape_and_type(like.shape, like.dtype, **where)

    def _array(self, value: Any) -> Any:
        """A bfloat16 is the upper half of a float32."""
        if value.data_type() != _BFLOAT16:
            return value.numpy()
        data = ctypes.string_at(value.data_ptr(), 2 * math.prod(value.shape()))
        halves = self.np.frombuffer(data, self.np.uint16).astype(self.np.uint32)
        return (halves << 16).view(self.np.float32).reshape(value.shape())

    def _flatten(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        """Sequences and maps become tensors, so that they can be compared too."""
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._flatten(f"{name}[{index}]", item)
        elif isinstance(value, dict):
            yield f"{name}.keys", self.np.array(sorted(value))
            yield f"{name}.values", self.np.array([value[key] for key in sorted(value)])
        elif isinstance(value, self.ort.OrtValue):
            yield from self._flatten(name, self._array(value))
        elif value is not None:
            array = self.np.asarray(value)
            yield name, array.astype(str) if array.dtype.kind == "O" else array

    def time(
        self, lead_in: int, count: int, limit_s: float, pace_s: float = 0, clock: Any = None
    ) -> dict[str, Any]:
        """Time `count` runs, or as many as start within the limit, after untimed ones.

        `run` returns arrays in the host's memory, so the wait for a GPU or NPU is included.
        """
        self.timed = run = self.timed or self._runner(self.feed)
        clock = clock or time.perf_counter
        samples = []
        gc.disable()
        for _ in range(lead_in):
            start = clock()
            run()
            if pace_s:
                time.sleep(max(0.0, start + pace_s - clock()))
        cpu_start, deadline = time.process_time(), clock() + limit_s
        for _ in range(count):
            start = clock()
            run()
            end = clock()
            samples.append((end - start) * 1000)
            if pace_s:
                time.sleep(max(0.0, start + pace_s - end))
            if end > deadline:
                break
        return {"samples_ms": samples, "cpu_ms": (time.process_time() - cpu_start) * 1000}


if __name__ == "__main__":
    serve(lambda: Operations().operations())
