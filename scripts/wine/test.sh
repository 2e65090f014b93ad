#!/bin/bash
# Run a QNN preflight, a DirectML sweep and the test suite in a Windows Python under Wine, on
# Debian 12 x86-64.
# Usage: test.sh DIR [PYTEST ARGUMENT...]    DIR holds the rig (2 GB). Needs what setup.sh needs.
set -euo pipefail
[ $# -ge 1 ] || { echo "usage: $0 DIR [PYTEST ARGUMENT...]" >&2; exit 2; }
ROOT=$(realpath "$(dirname "$0")/../..")
[ -x "$1/python" ] || "$ROOT/scripts/wine/setup.sh" "$1"
DIR=$(realpath "$1"); shift

# As on a user's machine: sweep in a venv with plain ONNX Runtime, DirectML in another runtime.
[ -d "$DIR/venv" ] || "$DIR/python" -m venv --without-pip "Z:$DIR/venv" </dev/null
"$DIR/tools/bin/uv" pip install -q --python python3 --target "$DIR/venv/Lib/site-packages" \
    --python-platform x86_64-pc-windows-msvc --python-version 3.12 --only-binary :all: \
    pip -r "$ROOT/pyproject.toml" --extra dev --extra dask --extra qnn
# Wine 8 aborts in CopyFile2, which shutil does without where it is missing.
printf '%s\n' "Z:$ROOT" 'import _winapi; vars(_winapi).pop("CopyFile2", None)' \
    >"$DIR/venv/Lib/site-packages/sweep.pth"
# QNN reads paths in the ANSI code page. This user's name has a letter within it, and one beyond.
PROFILE="$DIR/users/Zoë 李"
export SWEEP_DATA_DIR=Z:$PROFILE/data SWEEP_CACHE_DIR=Z:$PROFILE/cache SWEEP_LOCK_FILE=Z:$DIR/sweep.lock
export HF_HUB_DISABLE_SYMLINKS=1  # Wine's symlink call succeeds and creates nothing.
windows() {
    "$DIR/python" -c 'import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))' \
        "Z:$DIR/venv/Scripts/python.exe" "$@" </dev/null
}

mkdir -p "$PROFILE/workspace" && cd "$PROFILE/workspace"
[ -f "$PROFILE/data/runtimes/runtime-dml.json" ] || windows -m sweep runtime add dml
windows -m sweep doctor
windows -c 'import sys; from tests.lab.rig import Path, dense; dense(Path(sys.argv[1]))' dense.onnx
windows -m sweep run -m dense.onnx --target qnn_npu --hypothesis h_sustained --json >preflight.json
python3 - <<'END'
import json
baseline = json.load(open("preflight.json", encoding="utf-8"))["trials"][0]
print("QNN preflight:", baseline["status"], baseline["reason"], baseline["notes"])
assert baseline["placement"]["on_target"] and baseline["output_error"] is not None
assert not any("context" in note for note in baseline["notes"])
END
windows -m sweep run -m zoo:resnet-demo --target dml_gpu --time-emulated \
    --hypothesis h_fp16 --sessions 1 --iterations 3 --warmup 1 --threshold 0.9
cd "$ROOT"
SWEEP_TEST_DML_PYTHON=Z:$DIR/py/python.exe windows -m pytest -q -p no:cacheprovider "$@"
echo "Wine and Xvfb stay up for the next run. Stop them with: kill \$(cat $DIR/*.pid)"
