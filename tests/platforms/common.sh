# What the scripts in this folder share. Each builds a Python in .platforms/ and runs pytest on it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
platforms=$PWD/.platforms
mkdir -p "$platforms"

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

# Installs wheels alone, and links to the working tree's src/ instead of copying it.
install() {
    [[ -x $platforms/uv/bin/uv ]] || conda_create "$platforms/uv" uv
    "$platforms/uv/bin/uv" pip install --quiet --only-binary :all: "$@"
}

# build_once FOLDER FUNCTION: calls the function unless it has succeeded since FILE last changed,
# where FILE is the third argument. Runs that start together take turns.
build_once() {
    mkdir -p "$1"
    (
        flock 9
        if [[ ! $1/has-$2 -nt $3 ]]; then
            "$2" 9>&-
            touch "$1/has-$2"
        fi
    ) 9>"$1/lock"
}
