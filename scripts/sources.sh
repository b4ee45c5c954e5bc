# Where programs come from: apt, conda-forge, and Debian's packages unpacked without root.
# Each source returns 1 where it cannot serve, so that the next is tried.

UNPACKED=$TOOLS/debian

say() { printf 'setup: %s\n' "$*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }
is_root() { ((EUID == 0)); }

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) && return
    printf '%s\n' "$output" | tail -n 20 >&2
    return 1
}

# from_apt PACKAGE...
from_apt() {
    is_root && have apt-get || return 1
    say "installing $* with apt"
    if [[ -z ${apt_is_fresh:-} ]]; then
        # One unreachable source fails the update, while the others may have all that is needed.
        quietly apt-get update || true
        apt_is_fresh=1
    fi
    DEBIAN_FRONTEND=noninteractive quietly apt-get install --yes --no-install-recommends -o DPkg::Lock::Timeout=120 "$@"
}

# from_conda FOLDER SPEC...
from_conda() {
    local folder=$1 conda
    shift
    conda=$(type -P micromamba || type -P mamba || type -P conda) || return 1
    say "installing $* from conda-forge into $folder"
    rm -rf "$folder"
    quietly "$conda" create --yes --prefix "$folder" --override-channels --channel conda-forge "$@" && return
    rm -rf "$folder"
    return 1
}

# own_apt apt-get|apt-cache ARGUMENT...: apt with package lists of its own, since the machine's may be empty or stale.
own_apt() {
    local program=$1 options=(-o Debug::NoLocking=1 -o "Dir::State::Lists=$TOOLS/apt/lists" -o "Dir::Cache=$TOOLS/apt")
    shift
    if [[ -z $(find "$TOOLS/apt/fresh" -mmin -60 2>/dev/null) ]]; then
        mkdir -p "$TOOLS/apt/lists/partial" "$TOOLS/apt/archives/partial"
        quietly apt-get "${options[@]}" update && touch "$TOOLS/apt/fresh"
    fi
    "$program" "${options[@]}" "$@"
}

# unpack PACKAGE...: these, and what they depend on that the machine lacks.
unpack() {
    local package link
    have apt-get && have dpkg || return 1
    say "unpacking Debian's $* into $UNPACKED"
    quietly own_apt apt-get install --yes --download-only --reinstall --no-install-recommends "$@" || return 1
    mkdir -p "$UNPACKED"
    for package in "$TOOLS"/apt/archives/*.deb; do
        dpkg -x "$package" "$UNPACKED" && rm "$package" || return 1
    done
    # Their links name the places where they would have been installed.
    find "$UNPACKED" -type l -lname '/*' | while read -r link; do
        [[ ! -e $UNPACKED$(readlink "$link") ]] || ln -sfn "$UNPACKED$(readlink "$link")" "$link"
    done
}

# launcher FOLDER PROGRAM...: starts each unpacked program from FOLDER, with its libraries, which no other may see.
launcher() {
    local folder=$1 program libraries
    shift
    libraries=$(find "$UNPACKED/usr/lib" "$UNPACKED/lib" -maxdepth 2 \( -name '*-linux-gnu*' -o -name pulseaudio \) \
        -type d 2>/dev/null | tr '\n' : || true)
    mkdir -p "$folder"
    for program in "$@"; do
        [[ -x $program ]] || return 1
        printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q PERL5LIB=%q exec %q "$@"\n' \
            "$libraries$UNPACKED/usr/lib" "$UNPACKED/usr/share/perl5" "$program" >"$folder/${program##*/}"
        chmod +x "$folder/${program##*/}"
    done
}

# link PROGRAM...: puts these on PATH, and nothing else of their environment.
link() {
    mkdir -p "$TOOLS/bin"
    ln -sf "$@" "$TOOLS/bin"
}

lacking() { die "found no $1, and could not install it. Install $2, or micromamba where conda-forge has it, and try again."; }
