"""Compile champions' run.cpp and Run.cs, run them, and compare their outputs with the model's.

python scripts/check_snippets.py [--cpp PREFIX] [--dotnet PROGRAM]

--cpp takes a folder with ONNX Runtime's include/ and lib/, such as an environment with
conda-forge's onnxruntime-cpp, and needs g++. --dotnet takes the .NET SDK's program, which restores
Microsoft.ML.OnnxRuntime. Where QNN's emulator is installed, the NPU's code runs on that too.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import sweep

GRAPH = """<ir_version: 9, opset_import: ["" : 17]>
g (float[batch, 4] x) => (float[batch, 2] y) <float[4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}> {
    y = MatMul(x, w)
}"""
EXPECTED = (50, 60)
CASES = {
    "cpu": ("cpu", []),
    "cpu_settings": (
        "cpu",
        [
            *("threads=1", "opt_level=basic", "no_gelu_fusion", "mem_arena=0", "mem_pattern=0"),
            *("pin_shapes=1", "io_binding=host", 'raw.run.key=a "quoted" \\ é'),
        ],
    ),
    "npu": ("qnn_npu", ["run.qnn.htp_perf_mode=burst"]),
}
# Each makes two sessions, since a plug-in may be registered only once.
CPP = """#include "run.cpp"
int main(int, [[maybe_unused]] char** argv) {
  Ort::Env env;
  CreateSession(env LIBRARY);
  auto session = CreateSession(env LIBRARY);
#ifdef BOUND
  OrtAllocator* allocator = BufferAllocator(env);
#else
  OrtAllocator* allocator = Ort::AllocatorWithDefaultOptions();
#endif
  const int64_t in[] = {1, 4}, out[] = {1, 2};
  auto x = Ort::Value::CreateTensor<float>(allocator, in, 2);
  auto y = Ort::Value::CreateTensor<float>(allocator, out, 2);
  for (int i = 0; i < 4; i++) x.GetTensorMutableData<float>()[i] = i + 1;
#ifdef BOUND
  Ort::IoBinding binding(session);
  binding.BindInput("x", x);
  binding.BindOutput("y", y);
  RunBound(session, CreateRunOptions(), binding);
#else
  const char *input = "x", *output = "y";
  session.Run(CreateRunOptions(), &input, &x, 1, &output, &y, 1);
#endif
  const float* found = y.GetTensorData<float>();
  std::cout << "\\ny " << found[0] << " " << found[1] << "\\n";
}
"""
CSHARP = """using Microsoft.ML.OnnxRuntime;
Champion.CreateSession(LIBRARY).Dispose();
using var session = Champion.CreateSession(LIBRARY);
using var x = OrtValue.CreateTensorValueFromMemory(new float[] { 1, 2, 3, 4 }, new long[] { 1, 4 });
using var options = Champion.CreateRunOptions();
using var outputs = session.Run(options, new[] { "x" }, new[] { x }, new[] { "y" });
var y = outputs[0].GetTensorDataAsSpan<float>().ToArray();
System.Console.WriteLine(System.FormattableString.Invariant($"\\ny {y[0]} {y[1]}"));
"""
PROJECT = """<Project Sdk="Microsoft.NET.Sdk">
  <PropertyGroup>
    <OutputType>Exe</OutputType>
    <TargetFramework>net$(BundledNETCoreAppTargetFrameworkVersion)</TargetFramework>
  </PropertyGroup>
  <ItemGroup><PackageReference Include="Microsoft.ML.OnnxRuntime" Version="{}" /></ItemGroup>
</Project>
"""

Build = Callable[[Path, bool, bool], list[str]]
"""From a champion's folder, whether it has a plug-in and whether it binds, to its command."""


def build_cpp(prefix: Path, folder: Path, plugin: bool, binds: bool) -> list[str]:
    (folder / "main.cpp").write_text(CPP, encoding="utf-8")
    headers, lib = next(prefix.glob("include/**/onnxruntime_cxx_api.h")).parent, prefix / "lib"
    command = ["g++", "-std=c++17", "-Wall", "-Werror", "main.cpp", "-o", "main", "-isystem"]
    command += [str(headers), f"-DLIBRARY={', argv[1]' * plugin}", *["-DBOUND"] * binds]
    command += [f"-L{lib}", f"-Wl,-rpath,{lib}", "-lonnxruntime"]
    subprocess.run(command, cwd=folder, check=True)
    return [str(folder / "main")]


def build_csharp(dotnet: str, folder: Path, plugin: bool, _binds: bool) -> list[str]:
    (folder / "Main.cs").write_text(CSHARP.replace("LIBRARY", "args[0]" * plugin), "utf-8")
    (folder / "main.csproj").write_text(PROJECT.format(onnxruntime.__version__), "utf-8")
    subprocess.run([dotnet, "build", "-v", "quiet", "-o", "out"], cwd=folder, check=True)
    return [dotnet, str(folder / "out" / "main.dll")]


def champions(workspace: Path) -> Iterator[tuple[str, Path]]:
    onnx.save(onnx.parser.parse_model(GRAPH), model := workspace / "m.onnx")
    for name, (target, flags) in CASES.items():
        results = sweep.run(
            models=model,
            targets=target,
            baseline=flags,
            hypotheses="h_gelu",
            sessions=1,
            iterations=2,
            warmup=1,
            time_emulated=True,
            workspace=workspace,
        )
        if not results.champions:
            print(f"{name}: not checked. {results.trials[0].reason}")
            continue
        champion = results.champions[0]
        folder = (workspace / "results" / results.run.id / str(champion.path)).parents[1]
        for file in (folder / "run.cpp", folder / "Run.cs") if champion.emulated else ():
            code = file.read_text(encoding="utf-8")  # The emulator is listed as a CPU.
            code = code.replace("Type_NPU", "Type_CPU").replace("Type.NPU", "Type.CPU")
            file.write_text(code, encoding="utf-8")
        yield name, folder


def problem(folder: Path, build: Build) -> str | None:
    settings = json.loads((folder / "settings.json").read_text(encoding="utf-8"))
    plugin, context = settings["provider"]["plugin"], settings["context"]
    command = build(folder, bool(plugin), bool(settings["session"]["io_binding"]))
    command += [import_module(plugin.partition(":")[2]).get_library_path()] if plugin else []
    contexts = Path(tempfile.mkdtemp(prefix="é", dir=folder))
    env = os.environ | dict.fromkeys(("LOCALAPPDATA", "XDG_CACHE_HOME"), str(contexts))
    saved = set()
    for _ in range(2):
        out = subprocess.check_output(command, cwd=folder, env=env, text=True)
        found = next(line for line in out.splitlines() if line.startswith("y ")).split()[1:]
        if not np.allclose(np.array(found, float), EXPECTED, rtol=0.01):
            return f"computes {found}"
        saved |= {file.stat().st_mtime_ns for file in contexts.rglob(context or "none")}
    return "does not compile exactly once" if context and len(saved) != 1 else None


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--cpp", type=Path)
    parser.add_argument("--dotnet")
    given = parser.parse_args()
    builds: dict[str, Build] = {}
    if given.cpp:
        builds["run.cpp"] = partial(build_cpp, given.cpp.resolve())
    if given.dotnet:
        builds["Run.cs"] = partial(build_csharp, given.dotnet)
    if not builds:
        parser.error("Give --cpp, --dotnet or both.")
    os.environ |= {"DOTNET_CLI_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}
    problems = []
    with tempfile.TemporaryDirectory() as workspace:
        for name, folder in champions(Path(workspace)):
            for file, build in builds.items():
                problems.append(problem(folder, build))
                print(f"{name}: {file} {problems[-1] or 'is right'}", flush=True)
    return int(any(problems) or not problems)


if __name__ == "__main__":
    sys.exit(main())
