#!/usr/bin/env bash
# Trains a C51 and a DPO agent, registers and promotes them, serves both, and plays whole episodes.
set -euo pipefail

mkdir -p .demo
cd .demo
# The demo moves aliases, so it must never reach a real registry.
export MLFLOW_TRACKING_URI=sqlite:///mlflow.db
unset MLFLOW_REGISTRY_URI MLFLOW_EXPERIMENT_NAME MLFLOW_EXPERIMENT_ID "${!TAILWISE_@}"

show() {
  printf '\n$ %s\n' "$*" >&2
  "$@"
}

train_and_promote() {
  local result version
  result=$(show tailwise train "${@:2}" --name "$1" --json)
  version=$(python -c 'import json, sys; print(json.load(sys.stdin)["version"])' <<<"$result")
  # A second run of the demo trains the same models again, which the gate finds equal.
  show tailwise promote "$1/$version"
}

train_and_promote stock c51 tailwise/Inventory-v0 --gamma 1 --steps 200000 --envs 32
train_and_promote peaks dpo tailwise/TwoPeaks-v0 --gamma 1 --steps 64000 --envs 32 --no-episode-risk

serve=(tailwise serve models:/stock@champion models:/peaks@champion --port 0 --cache-dir cache)
printf '\n$ %s &\n' "${serve[*]}" >&2
: >server.log
"${serve[@]}" 2>server.log &
server=$!
trap 'kill "$server" 2>/dev/null && wait "$server"' EXIT
until ready=$(grep '^Serving ' server.log); do
  kill -0 "$server" 2>/dev/null || { cat server.log >&2; exit 1; }
  sleep 0.2
done
echo "$ready"
export TAILWISE_SERVER=${ready##* }

cat <<'TEXT'

Use an episode when the risk that matters is that of the total over many steps.
Use a single decision when each choice stands alone, or to see the risk of one action.
TEXT
show python ../scripts/play_episode.py "$TAILWISE_SERVER" stock
show tailwise evaluate stock --server "$TAILWISE_SERVER" --scope both --objective cvar:0.1 --report report.html
show tailwise act peaks --observation 0,0 --objective mean --objective cvar:0.25

printf '\nOpen .demo/report.html for the pictures.\n'
printf 'To browse the runs: .venv/bin/mlflow ui --backend-store-uri sqlite:///.demo/mlflow.db\n'
