VERSION = $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' fpgaplugin/__init__.py)
IMAGE ?= localhost/fpgaplugin:$(VERSION)
ENGINE ?= docker

.PHONY: e2e image manifest

# Needs root on Debian, and micromamba.
e2e: $(VENV)/.dev
	VENV=$(VENV) tests/e2e/run all

# ENGINE may also be podman or buildah. BUILD_FLAGS takes the likes of --platform.
image:
	$(ENGINE) build $(BUILD_FLAGS) --tag $(IMAGE) --build-arg VERSION=$(VERSION) \
		--build-arg REVISION=$$(git rev-parse HEAD 2>/dev/null || echo unknown) .

manifest: $(VENV)/.dev
	$(BIN)/python -m tests.e2e.chart
