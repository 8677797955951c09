# shellcheck shell=bash
# How the other scripts obtain tools. Source it; it leaves the shell in the repository's root.

set -euo pipefail
shopt -s inherit_errexit nullglob
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Outside target/, so that `cargo clean` and a second clone cost no second RocksDB build.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ferrymq/$(uname -m)

say() { echo "setup: $*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }

is_cached() { [[ -e $cache/$1/.complete ]]; }

# fill_cache NAME COMMAND...: runs `COMMAND... DIRECTORY` unless an earlier run finished.
# Entries are filled in place, as conda prefixes cannot move; the marker, written last, vouches for them.
# Callers test the result, which turns `set -e` off, so COMMAND must check each of its own steps.
fill_cache() {
    local name=$1 dir=$cache/$1
    shift
    is_cached "$name" && return
    have flock || die "flock is missing; install the package util-linux"
    mkdir -p "$cache" || die "cannot create $cache; set XDG_CACHE_HOME to a writable directory"
    (
        flock --nonblock 9 || { say "waiting for another set-up to finish $name" && flock 9; } || exit
        is_cached "$name" && exit
        rm -rf "$dir" && "$@" "$dir" >&2 && sync --file-system "$dir" && touch "$dir/.complete"
    ) 9>"$dir.lock"
}

conda_create() {
    local client=$1 prefix=${*: -1} specs=("${@:2:$#-2}")
    say "fetching ${specs[*]} from conda-forge into $prefix"
    "$client" create --yes --quiet --override-channels --channel conda-forge --prefix "$prefix" "${specs[@]}"
}

# from_conda NAME SPEC...: fails if there is no conda client, or it cannot supply the packages.
from_conda() {
    local name=$1 client
    shift
    is_cached "$name" && return
    for client in micromamba mamba conda; do
        if have "$client"; then
            fill_cache "$name" conda_create "$client" "$@"
            return
        fi
    done
    return 1
}

# from_system WHAT DEBIAN_PACKAGE FEDORA_PACKAGE: the last resort, so it exits if it cannot install.
from_system() {
    local what=$1 install
    if have apt-get; then
        install=(apt-get install --yes --no-install-recommends "$2")
    elif have dnf; then
        install=(dnf install --assumeyes "$3")
    else
        die "$what is missing; install your system's package for it (on Debian: $2)"
    fi
    ((EUID == 0)) || die "$what is missing; run: sudo ${install[*]}"
    say "installing $what: ${install[*]}"
    if have apt-get; then apt-get update --quiet >&2; fi
    DEBIAN_FRONTEND=noninteractive "${install[@]}" >&2 || die "cannot install $what: '${install[*]}' failed"
}

has_toolchain() {
    case $1 in
    # From 1.21 on, Go fetches the toolchain that go.mod asks for.
    go) have go && have gofmt && [[ $(go env GOVERSION) =~ ^go1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 21)) ;;
    node) have npm && [[ $(node --version) =~ ^v([0-9]+) ]] && ((BASH_REMATCH[1] >= 20)) ;;
    python) python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ;;
    esac
}

# use_toolchain TOOL CONDA_SPEC DEBIAN_PACKAGE FEDORA_PACKAGE
use_toolchain() {
    has_toolchain "$1" && return
    if from_conda "$1" "$2"; then
        PATH=$cache/$1/bin:$PATH
    else
        # Package managers run one at a time.
        mkdir -p "$cache"
        (flock 9 && from_system "$1" "$3" "$4") 9>"$cache/system.lock"
    fi
    has_toolchain "$1" || die "the $1 on PATH is too old; install $2"
}

use_go() {
    use_toolchain go 'go>=1.22' golang-go golang
    export CGO_ENABLED=0
}

# use_npm_packages SOURCE DIRECTORY: installs what SOURCE/package-lock.json names into DIRECTORY, with a link to Node.
use_npm_packages() {
    use_toolchain node 'nodejs>=20' npm npm
    mkdir -p "$2"
    if ! cmp --silent "$1/package-lock.json" "$2/installed"; then
        cp "$1"/package{,-lock}.json "$2"
        (cd "$2" && npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error)
        cp "$1/package-lock.json" "$2/installed"
    fi
    ln -sfn "$(node --print process.execPath)" "$2/node"
}

# use_python_packages SOURCE DIRECTORY: installs what SOURCE/requirements.txt names into a virtual environment.
use_python_packages() {
    cmp --silent "$1/requirements.txt" "$2/installed" && return
    use_toolchain python 'python>=3.11' python3-venv python3
    python3 -m venv --clear "$2"
    "$2/bin/pip" install --quiet --no-compile --no-deps --requirement "$1/requirements.txt"
    cp "$1/requirements.txt" "$2/installed"
}
