# The Python environment, in .venv/, at the versions and hashes of requirements.lock.

VENV=$PWD/.venv

# uv would otherwise trust only its own certificates, and fail behind a company's proxy.
export UV_SYSTEM_CERTS=${UV_SYSTEM_CERTS:-1}

find_python() {
    local name
    for name in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 /usr/bin/python3 "$TOOLS/python/bin/python3"}; do
        "$name" -c 'import sys; sys.version_info >= (3, 11) or sys.exit(1); print(sys.executable)' 2>/dev/null && return
    done
    return 1
}

need_python() {
    python=$(find_python) && return
    [[ -z ${PYTHON:-} ]] || die "PYTHON=$PYTHON is not Python 3.11 or later"
    from_apt python3 && python=$(find_python) && return
    from_conda "$TOOLS/python" 'python=3.12' && python=$(find_python) && return
    lacking "Python 3.11 or later" "one"
}

# Prints a pip that runs from its wheel. Debian's python3 comes with neither pip nor ensurepip.
find_pip() {
    local wheel bundled
    bundled=$("$python" -c 'import ensurepip; print(ensurepip.__path__[0])' 2>/dev/null) || true
    for wheel in "$bundled"/_bundled/pip-*.whl {,"$UNPACKED"}/usr/share/python-wheels/pip-*.whl; do
        [[ -f $wheel ]] && echo "$wheel/pip" && return
    done
    "$python" -c 'import os, pip; print(os.path.dirname(pip.__file__))' 2>/dev/null
}

# The locked uv, whichever the machine has: older ones lack options that are used here.
need_uv() {
    local pip pinned
    need_python
    pinned=$(awk '/^[a-z]/ { mine = /^uv==/ } mine' requirements.lock)
    [[ $(uv --version 2>/dev/null) == "uv $(sed -n '1s/uv==\([^ ]*\).*/\1/p' <<<"$pinned")"* ]] && return
    pip=$(find_pip) || { { from_apt python3-pip-whl || unpack python3-pip-whl; } && pip=$(find_pip); } ||
        lacking pip python3-pip
    say "installing uv into $TOOLS/uv"
    rm -rf "$TOOLS/uv"
    mkdir -p "$TOOLS/uv"
    echo "$pinned" >"$TOOLS/uv/requirements.txt"
    quietly "$python" "$pip" install --require-hashes --target "$TOOLS/uv" -r "$TOOLS/uv/requirements.txt" ||
        die "pip could not install uv"
    link "$TOOLS/uv/bin/uv"
    hash -r
}

# environment NAME OPTION...: installs the project and what the options name, unless that is done. It removes nothing.
environment() {
    local stamp=$VENV/.installed-$1 wanted
    shift
    wanted="$PWD $(cat pyproject.toml requirements.lock | cksum)"
    if ! [[ -f $stamp && $(<"$stamp") == "$wanted" && -x $VENV/bin/python ]]; then
        need_uv
        say "installing Python packages into $VENV"
        [[ -x $VENV/bin/python ]] || uv venv --quiet --clear --python "$python" "$VENV"
        uv pip install --quiet --python "$VENV/bin/python" --build-constraints requirements.lock --editable . "$@"
        echo "$wanted" >"$stamp"
    fi
    PATH=$VENV/bin:$PATH
}

need_runtime() { environment runtime --constraints requirements.lock; }
need_dev() { environment dev --requirements requirements.lock; }
