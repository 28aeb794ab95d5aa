#!/usr/bin/env bash
# Installs the oldest version of each library that pyproject.toml allows, and runs the quicker tests.
# It leaves out the `gpu` extra, which overwrites onnxruntime. Use the oldest Python that is allowed.
set -euo pipefail

venv=.venv-floors
"${PYTHON:-python3}" -m venv "$venv"
"$venv/bin/python" scripts/floors.py >"$venv/floors.txt"
"$venv/bin/pip" install --quiet --constraint "$venv/floors.txt" \
  --editable ".[train,sweep,atari,s3,gcs,azure,postgres,dev]"

# The tests use no GCS, Azure, Ray or Atari, so those libraries are only imported.
"$venv/bin/python" -c "import google.cloud.storage, azure.identity, azure.storage.blob, \
azure.storage.filedatalake, ray.tune, ale_py, minatar.gym"
"$venv/bin/pytest" -m "not long" \
  tests/test_{bundles,checkpoints,cli,client,config,evaluation,inference,policy,server}.py \
  tests/test_{local_registry,training_command}.py tests/production/test_{stored,stores}.py
