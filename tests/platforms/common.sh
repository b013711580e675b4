# shellcheck shell=bash disable=SC2034
# What the scripts in this folder share. Each builds a Python in .platforms/ and runs pytest on it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
platforms=$PWD/.platforms
mkdir -p "$platforms"
export BRISKNET_TEST_PLATFORM=${0##*/}
# Emulated Pythons are slow to compile the libraries, so each platform keeps its bytecode.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$platforms/bytecode/$BRISKNET_TEST_PLATFORM
# What tests/conftest.py and the main job's tests import.
tools=(hypothesis pandas pytest pytest-xdist requests)

# need ADVICE PROGRAM...
need() {
    for program in "${@:2}"; do
        command -v "$program" >/dev/null || { echo "$program is missing: $1" >&2 && exit 1; }
    done
}

# conda_create FOLDER ARGUMENT...
conda_create() {
    need "install micromamba" micromamba
    rm -rf "$1"
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$@"
}

uv=$(command -v uv || echo "$platforms/uv/bin/uv")
[[ -x $uv ]] || conda_create "$platforms/uv" uv

# Installs wheels alone. With --editable, the working tree's src/ is linked to and not copied.
install() {
    "$uv" pip install --quiet --only-binary :all: "$@"
}

# build_once FOLDER FUNCTION FILE: calls the function unless it has succeeded since the file last
# changed. Runs that start together take turns.
build_once() {
    mkdir -p "$1"
    (
        flock 9
        if [[ ! $1/has-$2 -nt $3 ]]; then
            [[ $2 == packages ]] || rm -f "$1/has-packages"
            "$2" 9>&-
            touch "$1/has-$2"
        fi
    ) 9>"$1/lock"
}
