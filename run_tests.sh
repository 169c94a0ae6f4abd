#!/usr/bin/env bash
# ./run_tests.sh [pytest options]: sets up an environment and runs the tests.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
. "$root/scripts/environment.sh"
set_up test

cd "$root"
exec python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile "$@"
