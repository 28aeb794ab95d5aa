PYTHON ?= python3
BIN := .venv/bin
PROTOC := $(BIN)/python -m grpc_tools.protoc -I protos --plugin=protoc-gen-mypy=$(BIN)/protoc-gen-mypy \
	tailwise/v1/policy.proto tailwise/v1/inference.proto
generate = $(PROTOC) --python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1)

export ORT_DISABLE_TELEMETRY ?= 1
export MLFLOW_DISABLE_TELEMETRY ?= true

.PHONY: install install-gpu demo test pytest lint stubs benchmark benchmark-training peers gpu soak check-image check-deploy check-floors

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[train,dev]"
	touch $@

# The two onnxruntime packages share their files, so both go before the GPU one comes.
install-gpu: install
	$(BIN)/pip install --constraint constraints.txt --editable ".[gpu]"
	version=$$($(BIN)/python -c "from importlib.metadata import version; print(version('onnxruntime-gpu'))") && \
	$(BIN)/pip uninstall --yes onnxruntime onnxruntime-gpu && \
	$(BIN)/pip install --no-deps "onnxruntime-gpu==$$version"

demo: install
	PATH="$(CURDIR)/$(BIN):$$PATH" bash scripts/demo.sh

test: install
	$(MAKE) --jobs 2 --no-print-directory pytest lint

pytest: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not long"

# It needs a GPU. CLEANRL is a command that runs your copy of CleanRL's c51.py.
gpu: install
	PATH="$(CURDIR)/$(BIN):$$PATH" bash scripts/check_gpu.sh

soak: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[sweep]"
	$(BIN)/pytest --soak --capture=no --verbose tests/production
	$(BIN)/pytest -m long

check-image: install
	PATH="$(CURDIR)/$(BIN):$$PATH" bash scripts/check_image.sh $(TARGETS)

check-deploy:
	bash scripts/check_deploy.sh

check-floors:
	PYTHON="$(PYTHON)" bash scripts/check_floors.sh

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	nice $(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(call generate,"$$fresh") && \
	diff -r --exclude=__pycache__ --exclude=__init__.py "$$fresh/tailwise/v1" serving/tailwise/v1

stubs: install
	$(call generate,serving)

peers: install
	$(BIN)/python -m benchmarks.peers

# Each exits with 1 at a missed target, and the rest still run.
benchmark: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[benchmark]"
	-$(BIN)/python -m benchmarks.latency
	-$(BIN)/python -m benchmarks.workers
	-$(BIN)/python -m benchmarks.tails --plot docs/tails.svg
	$(BIN)/python -m benchmarks.learning

benchmark-training: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[benchmark]"
	$(BIN)/python -m benchmarks.training $${CLEANRL:+--cleanrl "CleanRL=$$CLEANRL"}
