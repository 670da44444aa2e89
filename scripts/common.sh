# shellcheck shell=bash
# What the set-up scripts share. Source it.

# shellcheck disable=SC2034 # read by the scripts that source this file
cache=${WAKELINE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/wakeline}

# A Rust that scripts/toolchain has just installed is not yet on the caller's PATH.
rustup_bin=${CARGO_HOME:-$HOME/.cargo}/bin
[[ :$PATH: == *:$rustup_bin:* ]] || export PATH=$rustup_bin:$PATH

say() { echo "$*" >&2; }

fail() {
  say "error: $*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    have sudo || fail "run this as root, then try again: $*"
    sudo "$@"
  fi
}

# Installs those of the named Debian packages that are missing.
apt_install() {
  have apt-get || fail "this is neither Debian nor Ubuntu: install the equivalent of $*, then try again"
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]} with apt"
  as_root apt-get update -qq >&2
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Makes $cache/NAME a Python environment that holds the given requirements.
python_environment() {
  local folder=$cache/$1 is_recent
  shift
  is_recent="import sys; sys.exit(sys.version_info < ($(minimum_python | tr . ,)))"
  [[ -f $folder/requirements && $(<"$folder/requirements") == "$*" ]] && "$folder/bin/python" -c "$is_recent" && return
  python3 -c "$is_recent" || fail "the tests need Python $(minimum_python): put its python3 on PATH"
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
  say "Fetching $* with pip into $folder"
  python3 -m venv --clear "$folder"
  "$folder/bin/python" -m pip install -q --disable-pip-version-check "$@" >&2
  echo "$*" >"$folder/requirements"
}

minimum_python() { cat "$(dirname "${BASH_SOURCE[0]}")/../.python-version"; }

minimum_rust() { sed -n 's/^rust-version = "\(.*\)"$/\1/p' "$(dirname "${BASH_SOURCE[0]}")/../Cargo.toml"; }
