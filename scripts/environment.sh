# Sourced by the scripts at the top of the checkout, with $root set to it.

# enter FOLDER: makes an environment there, unless there is one, and puts it first on the PATH.
enter() {
  local venv="$root/$1" python candidate
  # An environment does not survive a move, so its place is part of its state.
  if [ "$(cat "$venv/home" 2>/dev/null)" != "$root" ] || ! "$venv/bin/python" -c '' 2>/dev/null; then
    for candidate in "${PYTHON:-python3}" python3.13 python3.12 python3.11; do
      if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        python=$candidate
        break
      fi
    done
    if [ -z "${python:-}" ]; then
      echo "Shardmill needs Python 3.11 or later. Install it, or name it in the variable PYTHON." >&2
      return 1
    fi
    "$python" -m venv --clear --upgrade-deps "$venv" >&2
    echo "$root" > "$venv/home"
  fi
  PATH="$venv/bin:$PATH"
  # Most of the libraries' modules are never imported, so pip compiles none. The others get compiled on first use.
  unset PYTHONDONTWRITEBYTECODE
}

# set_up [EXTRAS [FOLDER]]: enters .venv, and installs Shardmill there, or brings it up to date.
set_up() {
  local extras=${1:-} venv="$root/${2:-.venv}" state extra
  enter "${2:-.venv}"
  state=$(cat "$root/pyproject.toml" "$root/setup.py" "$root"/shardmill/codec/kernel/* | cksum)
  if [ "$(cat "$venv/installed-$extras" 2>/dev/null)" != "$state" ]; then
    echo "Installing Shardmill into $venv. The first time takes a few minutes." >&2
    (cd "$root" && python -m pip install --quiet --no-compile --editable ".${extras:+[$extras]}") >&2
    for extra in "" "$extras" ${extras//,/ }; do
      echo "$state" > "$venv/installed-$extra"
    done
  fi
}


# add_cluster_tools: puts SeaweedFS and bubblewrap on the PATH. If they are not there, it installs them in .tools.
add_cluster_tools() {
  PATH="$PATH:$root/.tools/bin"
  if ! command -v weed > /dev/null || ! command -v bwrap > /dev/null; then
    if ! command -v micromamba > /dev/null; then
      echo "These tests need SeaweedFS and bubblewrap. Install them, or install micromamba, which fetches them." >&2
      return 1
    fi
    micromamba create --quiet --yes --prefix "$root/.tools" --channel conda-forge seaweedfs bubblewrap >&2
  fi
}
