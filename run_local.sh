#!/usr/bin/env bash
# ./run_local.sh [CONFIG [build options]]: builds a dataset, verifies it and prints a few records.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
case "${1:-}" in
  -h | --help) echo "Usage: $0 [CONFIG [options of shardmill build]]"; exit ;;
  "" | -*) set -- "$root/configs/clicks.yaml" "$@" ;;
esac
. "$root/scripts/environment.sh"
set_up

summary=$(shardmill build "$@" --json)
dataset=$(python -c 'import json, sys; print(json.load(sys.stdin)["path"])' <<< "$summary")
shardmill verify "$dataset"
shardmill head "$dataset" -n 3
