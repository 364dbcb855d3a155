PYTHON ?= python3
PYTEST_ARGS ?=
BENCH_ARGS ?=
OPENVINO_ARGS ?=

# Modules are compiled on first use, and the tests start many processes that need the result.
unexport PYTHONDONTWRITEBYTECODE

# Two environments, so that the light one proves that nothing but export needs torch.
LIGHT := .venv/bin
FULL := .venv-torch/bin
DEMO := out/demo
PARALLEL := --numprocesses logical --dist worksteal
SITE := -c "import site; print(site.getsitepackages()[0])"

.PHONY: demo test test-all lint bench

demo: .venv/ready
	$(LIGHT)/python models/digits_data.py $(DEMO)
	$(LIGHT)/onnxq export models/digits_float.onnx -o $(DEMO)/digits.onnx --mean 0.3 --std 0.38
	$(LIGHT)/onnxq convert $(DEMO)/digits.onnx --precision int8 --data $(DEMO)/calib.pickle
	$(LIGHT)/onnxq compare $(DEMO)/digits.onnx $(DEMO)/digits.int8.onnx --data $(DEMO)/test.npz
	$(LIGHT)/onnxq eval $(DEMO)/digits.onnx $(DEMO)/digits.int8.onnx --data $(DEMO)/test.npz

test: .venv/ready
	$(LIGHT)/pytest $(PARALLEL) -m "not hub and not sweep" $(PYTEST_ARGS)

test-all: .venv-torch/ready .venv-ort-1.23/ready .venv-genai/ready .venv-optimum/ready \
		.venv-ultralytics/ready .venv-transformers-js/ready .venv-programs/ready
	$(FULL)/python -m pytest $(PARALLEL) $(PYTEST_ARGS)

# mypy and import-linter cannot follow the mapping from folders to packages, so they check a copy.
lint: .venv/ready
	$(LIGHT)/ruff check .
	$(LIGHT)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -r converter build/typed/onnxq && cp -r passes build/typed/onnxq/passes
	MYPYPATH=build/typed $(LIGHT)/mypy --strict -p onnxq
	PYTHONPATH=build/typed $(LIGHT)/lint-imports --no-cache --no-logo

bench: .venv-torch/ready
	$(FULL)/pip install --quiet -r benchmarks/requirements.txt
	$(FULL)/python benchmarks/peers.py $(BENCH_ARGS)
	$(FULL)/python benchmarks/openvino_target.py $(OPENVINO_ARGS)

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(LIGHT)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@

# It sees the light one's packages, so that they are installed once.
.venv-torch/ready: .venv/ready
	$(PYTHON) -m venv .venv-torch
	$(LIGHT)/python $(SITE) > "$$($(FULL)/python $(SITE))/light.pth"
	$(FULL)/pip install --quiet --no-compile --editable ".[torch]"
	touch $@

# Ultralytics exports the detectors of some tests. It sees the other two, and so shares their torch.
.venv-ultralytics/ready: .venv-torch/ready
	$(PYTHON) -m venv $(@D)
	($(FULL)/python $(SITE) && $(LIGHT)/python $(SITE)) > "$$($(@D)/bin/python $(SITE))/shared.pth"
	$(@D)/bin/pip install --quiet --no-compile ultralytics-opencv-headless==8.4.190
	touch $@

# An old runtime with nothing beside it, as where a converted file is deployed.
.venv-ort-1.23/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile onnxruntime==1.23.2
	touch $@

# Programs to record, with no onnxq beside them. RapidOCR would ask for an OpenCV that needs OpenGL.
.venv-programs/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile piper-tts==1.8.0 opencv-python-headless pillow \
		pyclipper pyyaml shapely six tqdm
	$(@D)/bin/pip install --quiet --no-compile --no-deps rapidocr-onnxruntime==1.4.4
	touch $@

# The runtime of --target web, and transformers.js with its own. They need Node.js and npm.
.venv-web/ready: PACKAGES := onnxruntime-web@1.31.1
.venv-transformers-js/ready: PACKAGES := @huggingface/transformers@4.3.2
.venv-web/ready .venv-transformers-js/ready:
	mkdir -p $(@D)
	npm install --silent --prefix $(@D) --no-package-lock --no-save --no-audit --ignore-scripts \
		$(PACKAGES)
	touch $@

# The clients that load a folder. Optimum needs an older transformers than export does.
.venv-genai/ready: PACKAGES := onnxruntime-genai==0.18.0 onnx-ir transformers==5.27.1
.venv-optimum/ready: PACKAGES := optimum-onnx==0.1.0 transformers==4.57.6 \
	sentence-transformers==5.7.0 pillow
.venv-genai/ready .venv-optimum/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile $(PACKAGES) onnx onnxruntime torch==2.13.0
	touch $@
