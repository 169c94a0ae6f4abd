#!/usr/bin/env bash
# ./run_tests.sh [pytest options]: sets up an environment and runs the tests.
# ./run_tests.sh --slow [pytest options]: runs the tests that the usual run leaves out or shortens. Some need the network.
# ./run_tests.sh --cluster [pytest options]: runs the tests on SeaweedFS, and on Dask workers that share no disk.
# ./run_tests.sh --lowest [pytest options]: runs the tests on the lowest versions that pyproject.toml allows.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
. "$root/scripts/environment.sh"
cd "$root"
in_parallel=(--numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder)

if [ "${1:-}" = --slow ]; then
  shift
  # An environment of its own, since transformers needs the older tokenizers. So this also tests that one.
  set_up slow .venv-slow
  python -m pytest tests/text
  SHARDMILL_TESTS_WHOLE=1 exec python -m pytest "${in_parallel[@]}" -m "slow or sweep" "$@"
fi
if [ "${1:-}" = --cluster ]; then
  shift
  add_cluster_tools
  set_up test
  export SHARDMILL_TESTS_NEED="${SHARDMILL_TESTS_NEED:-} seaweedfs bubblewrap"
  exec python -m pytest tests/cluster -k seaweedfs -m "" "$@"
fi
if [ "${1:-}" = --lowest ]; then
  shift
  on_lowest() {
    enter ".venv-lowest-$1"
    python -m pip install --quiet --no-compile --requirement <(python scripts/lowest.py "$1")
    python -m pip install --quiet --no-deps --editable .
    python -m pytest "${in_parallel[@]}" "${@:2}"
  }
  on_lowest core --ignore=tests/cluster "$@"
  on_lowest cluster tests/cluster "$@"
  exit
fi
set_up test
exec python -m pytest "${in_parallel[@]}" "$@"
