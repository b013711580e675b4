#!/usr/bin/env bash
# Runs pytest with the given arguments on each of conda-forge's Pythons in $VERSIONS.
# shellcheck source=tests/platforms/common.sh
source "$(dirname "$0")/common.sh"

python() { conda_create "$folder/python" python="$version"; }
packages() { install --python "$folder/python/bin/python" --editable '.[server,onnx]' "${tools[@]}"; }

for version in ${VERSIONS:-3.12 3.14}; do
    folder=$platforms/conda-$version
    build_once "$folder" python "$0"
    build_once "$folder" packages pyproject.toml
    "$folder/python/bin/python" -m pytest "$@"
done
