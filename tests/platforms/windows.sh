#!/usr/bin/env bash
# Runs pytest with the given arguments on CPython for Windows and its wheels, under Wine.
# shellcheck source=tests/platforms/common.sh
source "$(dirname "$0")/common.sh"
need "install wine, wine64 and gcc-mingw-w64-x86-64-win32" wine x86_64-w64-mingw32-gcc

folder=$platforms/windows
version=3.11
export WINEPREFIX=$folder/wine WINEDEBUG=-all PYTHONPYCACHEPREFIX=Z:$PYTHONPYCACHEPREFIX
# There is to be no offer to install Mono or Gecko, and Microsoft's C library stands in for Wine's.
export WINEDLLOVERRIDES="mscoree=;mshtml=;ucrtbase=n,b"

python() {
    conda_create "$folder/python" --platform win-64 python=$version
    rm -rf "$folder/python/lib"  # pip, in Linux's layout, which Wine would confuse with Lib
    x86_64-w64-mingw32-gcc -shared -o "$folder/python/bcryptprimitives.dll" \
        tests/platforms/process_prng.c -ladvapi32
    wine wineboot --init &>/dev/null
    wine winecfg -v win10
    # A crash is to end its process, and not to wait for a debugger's window.
    wine reg delete 'HKLM\Software\Microsoft\Windows NT\CurrentVersion\AeDebug' /f >/dev/null
}

packages() {
    PYTHONPYCACHEPREFIX='' install --target "$folder/python/Lib/site-packages" --python-version $version \
        --python-platform x86_64-pc-windows-msvc --editable '.[test]'
}

build_once "$folder" python tests/platforms/process_prng.c
build_once "$folder" packages pyproject.toml
cp -u tests/platforms/wine_clock.py "$folder/python/Lib/site-packages/sitecustomize.py"
# Under Wine, Python can start with pipes for its standard streams but not with every kind of file.
: | wine "$folder/python/python.exe" -m pytest "$@" 2>&1 | cat
