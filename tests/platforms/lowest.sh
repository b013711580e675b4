#!/usr/bin/env bash
# Runs pytest with the given arguments on the lowest versions that pyproject.toml declares.
# shellcheck source=tests/platforms/common.sh
source "$(dirname "$0")/common.sh"

folder=$platforms/lowest
extras=(audio cluster excel images mpi onnx plots server)

packages() {
    "$uv" venv --quiet --clear --python 3.11 "$folder/python"
    "$uv" pip compile --quiet --python "$folder/python" --only-binary :all: \
        --resolution lowest-direct "${extras[@]/#/--extra=}" pyproject.toml >"$folder/versions.txt"
    # The tools have no bounds, and are the newest that go with those versions.
    install --python "$folder/python" --requirements "$folder/versions.txt" --editable . \
        "${tools[@]}" xlsxwriter
    # Intel Macs have the lowest llvmlite of all.
    "$uv" pip compile --quiet --python "$folder/python" --only-binary :all: --no-deps \
        --resolution lowest-direct --python-platform x86_64-apple-darwin pyproject.toml |
        grep ^llvmlite | install --python "$folder/python" --requirements -
}

build_once "$folder" packages pyproject.toml
# Old libraries call what their own newer dependencies have deprecated.
"$folder/python/bin/python" -m pytest --override-ini filterwarnings=ignore "$@"
