"""The options that several commands share, under the names that the public functions give them."""

from pathlib import Path
from typing import NamedTuple


class Option(NamedTuple):
    kind: type
    usage: str
    """Its spellings, and what stands for its value."""
    help: str


SHARED = {
    "catalog": Option(str, "--catalog NAME|FILE", "demo, qnn, dml, cpu, or your own."),
    "models": Option(
        list, "-m --model MODEL", "A file, folder, glob, hf:REPO, zoo:NAME, or a catalog's model."
    ),
    "targets": Option(list, "--target T", "qnn_npu, qnn_gpu, dml_gpu, cpu, or an extra."),
    "ep": Option(str, "--ep EP", "A target by provider: qnn, dml, cpu..."),
    "device": Option(str, "--device KIND", "A target by device: npu, gpu or cpu."),
    "hypotheses": Option(list, "--hypothesis H", "Try only this one. 'baseline' tries none."),
    "flags": Option(list, "--flag F", "Try these flags together, as h_flags."),
    "baseline": Option(list, "--baseline F", "A flag for the baseline and all trials."),
    "chip": Option(
        str,
        "--chip CHIP",
        "The NPU to compile for: x-elite (a preflight's default), x2-elite or a soc_model.",
    ),
    "dims": Option(list, "--dim NAME=N", "The size of a dynamic axis."),
    "inputs": Option(Path, "--inputs FILE", "One set of inputs, instead of generated ones."),
    "samples": Option(
        str,
        "--samples S",
        "Real inputs, to calibrate and to measure accuracy: an array file, text, CSV, TSV or "
        "JSONL, a folder of arrays, images or audio, an input_list.txt, or FILE.py:FUNCTION.",
    ),
    "accuracy": Option(
        list,
        "--accuracy METRIC=LIMIT",
        "A limit against the original model: cosine=0.99, top1=0.95, rank=0.98, error=0.02, "
        "wer=0.05 or FILE.py:FUNCTION=0.9.",
    ),
    "preprocessor": Option(
        Path,
        "--preprocessor FILE",
        "The tokenizer.json for text, or the preprocessor_config.json for images or audio. "
        "Default: the one that comes with the model.",
    ),
    "pipeline": Option(
        str,
        "--pipeline FILE.py:FUNCTION",
        "Your function(sessions, sample), which calls the models and returns a text or a dict of "
        "arrays. They are then one job.",
    ),
    "op_libraries": Option(list, "--op-library FILE", "A library of custom operators."),
    "objective": Option(
        str, "--objective O", "Minimize latency (default), cpu, memory, startup, size or energy."
    ),
    "pace": Option(str, "--pace TIME", "Start one run this often, as in 33ms, not back to back."),
    "sessions": Option(int, "--sessions N", "Fresh processes a trial. Default: 3."),
    "iterations": Option(
        str,
        "--iterations N|auto",
        "Timed runs a session, or auto: until each verdict is sure. Default: 500.",
    ),
    "warmup": Option(int, "--warmup N", "Untimed runs before those. Default: 50."),
    "threshold": Option(float, "--threshold X", "The least change worth a verdict. Default: 0.03."),
    "timeout_s": Option(float, "--timeout S", "Seconds to create a session. Default: 600."),
    "budget": Option(str, "--budget TIME", "Spend about this long, as in 2h or 90m."),
    "force": Option(bool, "--force", "Run what would be skipped."),
    "dry_run": Option(bool, "--dry-run", "Show the plan and estimate its time."),
    "resume": Option(bool, "--resume", "Go on from where it was stopped."),
    "require_device": Option(bool, "--require-device", "Refuse an emulated or absent target."),
    "time_emulated": Option(bool, "--time-emulated", "Time an emulator, labelled so. For tests."),
    "ep_library": Option(Path, "--ep-library FILE", "Another build of the QNN plug-in."),
    "shard": Option(str, "--shard I/N", "Run the Ith of N shares of the cells."),
    "scheduler": Option(str, "--scheduler ADDRESS", "Send the cells to a Dask cluster."),
    "output": Option(Path, "-o --output FILE", "Write to this file."),
    "workspace": Option(
        Path,
        "--workspace DIR",
        "The folder with catalog/, ep_knowledge/ and results/. Default: the current one.",
    ),
    "verbose": Option(bool, "-v --verbose", "Show everything."),
    "as_json": Option(bool, "--json", "Print one JSON document."),
}
GIVEN_WITH = {"targets": ("ep", "device"), "baseline": ("chip",)}
"""Other ways to give an option. A command that has it has these too."""
