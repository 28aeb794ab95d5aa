#!/usr/bin/env bash
# Every GPU test and benchmark, in at most 10 minutes. Each part runs even if another fails.
set -uo pipefail
cd "$(dirname "$0")/.."

python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch sees no GPU')" || exit
status=0
timeout 270 python -m pytest --numprocesses 4 -k cuda -rs tests/test_gpu.py || status=1
timeout 300 python -m benchmarks.training c51-speed gpu --device cuda --seed 1 --steps 50000 \
  --no-tianshou ${CLEANRL:+--cleanrl "CleanRL=$CLEANRL"} || status=1
exit $status
