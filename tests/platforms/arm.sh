#!/usr/bin/env bash
# Runs pytest with the given arguments on conda-forge's Python for ARM Linux, under qemu.
# shellcheck source=tests/platforms/common.sh
source "$(dirname "$0")/common.sh"
need "install qemu-user" qemu-aarch64

folder=$platforms/arm
version=3.12
site=$folder/python/lib/python$version/site-packages
export QEMU_LD_PREFIX=$folder/python/aarch64-conda-linux-gnu/sysroot
export QEMU_SET_ENV=LD_LIBRARY_PATH=$folder/python/lib
# With SVE and SME, OpenBLAS gives wrong products under qemu, and NumPy checks the results.
export OPENBLAS_CORETYPE=ARMV8
# Processes that the tests start go through qemu too, since this becomes sys.executable.
export PYTHONEXECUTABLE=$folder/python/bin/emulated

python() {
    conda_create "$folder/python" --platform linux-aarch64 \
        python=$version sysroot_linux-aarch64=2.28 libstdcxx
    # shellcheck disable=SC2016
    printf '%s\n' '#!/bin/sh' 'exec qemu-aarch64 "${0%/*}/python" "$@"' >"$PYTHONEXECUTABLE"
    chmod +x "$PYTHONEXECUTABLE"
}

packages() (
    unset PYTHONEXECUTABLE
    install --target "$site" --python-version $version --python-platform aarch64-manylinux_2_28 \
        --editable '.[server,onnx]' "${tools[@]}"
)

build_once "$folder" python "$0"
build_once "$folder" packages pyproject.toml

# Each is qemu's processor, then the name that brisknet is given. The first has only NEON, the
# second has SVE and SME too, and the third stands for a Snapdragon X.
for processor in ${PROCESSORS:-cortex-a72: max,pauth=off:neoverse-v2 neoverse-n1:oryon-1}; do
    echo "On $processor"
    QEMU_CPU=${processor%:*} BRISKNET_CPU=${processor#*:} "$PYTHONEXECUTABLE" -m pytest "$@"
done
