#!/bin/bash
# Makes DIR/python, an ARM64 Python with ONNX Runtime that qemu-user runs. Usage: setup.sh DIR
# It needs Debian 12 with the package qemu-user, and installs nothing outside DIR.
# Then run check.py, or `sweep runtime add arm --python DIR/python` for `--baseline runtime=arm`.
set -euo pipefail
command -v qemu-aarch64 >/dev/null || { echo "Install qemu-user first." >&2; exit 2; }
mkdir -p "${1:?Name a folder.}"/{apt/partial,system/proc}
cd "$1"
system=$PWD/system

arm_apt() {
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
    -o Dir::State::Lists="$system/../apt" -o Dir::Cache="$system/../apt" "$@"
}
arm_apt update
arm_apt download {python3.11,libpython3.11}-minimal libpython3.11-stdlib \
  lib{c6,gcc-s1,stdc++6,expat1,ffi8,ssl3,bz2-1.0,lzma5,uuid1} zlib1g
for package in ./*_arm64.deb; do
  dpkg-deb --extract "$package" "$system"
  rm "$package"
done
python3 -m pip install --quiet --upgrade --only-binary=:all: --python-version=3.11 \
  --platform=manylinux{_2_28,_2_27,2014}_aarch64 \
  --target="$system/usr/lib/python3/dist-packages" numpy onnxruntime

# ONNX Runtime picks its kernels by this file. These are the extensions of a Snapdragon X.
for ((core = 0; core < $(nproc); core++)); do
  cat <<CORE
processor	: $core
Features	: fp asimd atomics fphp asimdhp cpuid asimdrdm asimddp i8mm bf16
CPU implementer	: 0x41
CPU architecture: 8
CPU variant	: 0x0
CPU part	: 0xd40
CPU revision	: 0

CORE
done >"$system/proc/cpuinfo"

printf '#!/bin/bash\nexec qemu-aarch64 -cpu max,sve=off,sme=off -L %q %q "$@"\n' \
  "$system" "$system/usr/bin/python3.11" >python
chmod +x python
./python -c 'import onnxruntime; print("ONNX Runtime", onnxruntime.__version__, "runs on ARM64.")'
