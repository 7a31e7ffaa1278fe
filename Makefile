# make            builds build/tenon and the libraries
# make demo       compiles and runs a small model
# make test       the quick tests; `make test-full` runs the slow ones too
# make test-pytorch  the part of test-full that needs PyTorch, which has an environment of its own
# make test-onnx  all of ONNX's own node tests, compiled for this machine
# make sanitize   the C tests and a little fuzzing under AddressSanitizer and UBSan; those of threads under ThreadSanitizer
# make fuzz       each fuzzer, or those in FUZZERS, for MINUTES
# make bench      times Tenon beside other engines: MODELS="a.onnx b.onnx"
# make bench-suite  the same for the four suites of docs/performance.md, with a chart: FOLDERS="where the models are",
#                 and perhaps SUITES="pinned open bfloat16 tflite", ROWS="resnet18 minilm/1x8" or OPTIONS="--rounds 1"
# make bench-language, make bench-whisper  language and speech models beside their peers; OPTIONS=--help tells more
# make bench-billion  the time and memory to compile and load a decoder of a billion parameters
# make bench-pytorch  torch.compile with Tenon beside Inductor, and a .pt2 beside its ONNX export
# make bench-calls  what a call from Python costs, beside ONNX Runtime
# make bench-relay  32 clients on 4 servers through a relay, and the time that a remote call adds
# make bench-scale  how compile time and memory grow, up to 100,000 nodes and 2.5 GB of weights
# make bench-micro  instructions and memory on emulated Cortex-M boards: MODELS=the folder of the MLPerf Tiny models
# make format     lays out the sources; `make lint` checks them
# make install    into PREFIX
# Each installs the Debian and Python packages that it lacks.
BUILD ?= build
PREFIX ?= /usr/local
WERROR ?= ON
PYTHON ?= python3
MINUTES ?= 10
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
MAKEFLAGS += --no-print-directory

BUILD_PACKAGES = cmake gcc libc6-dev pkg-config libzip-dev libcjson-dev libssl-dev libunistring-dev libxxhash-dev python3-dev
BUILD_PACKAGES += libpng-dev libjpeg-dev libwebp-dev libtiff-dev libgif-dev libsndfile1-dev
TEST_PACKAGES = libcmocka-dev libdlpack-dev g++ clang qemu-user libsimde-dev locales git openssl
TEST_PACKAGES += gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
TEST_PACKAGES += pocl-opencl-icd ocl-icd-libopencl1 oclgrind
ifeq ($(shell uname -m),x86_64)
TEST_PACKAGES += gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-arm-linux-gnueabihf libc6-dev-armhf-cross
# Apart from the rest, which a system that cannot add architectures would otherwise lose too.
FOREIGN_PACKAGES = libssl-dev:arm64 libssl-dev:armhf
endif

VENV = $(BUILD)/venv
BENCH_VENV = $(BUILD)/bench-venv
TORCH_VENV = $(BUILD)/torch-venv
PEER_VENV = $(BUILD)/peer-venv
PEER_PYTHON ?= $(PEER_VENV)/bin/python
DEMO = $(BUILD)/demo
SANITIZED = $(BUILD)/sanitized
# One build serves the tests and the fuzzers. Only clang has libFuzzer.
SANITIZED_OPTIONS = -DTENON_SANITIZE=address,undefined,fuzzer-no-link -DCMAKE_C_COMPILER=clang
SANITIZED_OPTIONS += -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS="-O1 -gline-tables-only"
C_FILES = $(shell find include src python tests bench examples -name '*.[ch]' -o -name '*.cc' -o -name '*.hpp')
FIRMWARE_FILES = $(addprefix src/boards/firmware/,agent.c bare_metal.c zephyr.c) tests/rigs/zephyr/kernel.c
FIRMWARE_FLAGS = --target=thumbv7em-none-eabi -isystem /usr/include/newlib -Itests/rigs/zephyr -DCONFIG_MAIN_STACK_SIZE=8
# The linked examples include a header that only compiling a model makes.
TIDY_FILES = $(filter-out examples/linked/% $(FIRMWARE_FILES),$(filter %.c,$(C_FILES)))
PYTEST = TENON=$(abspath $(BUILD))/tenon $(VENV)/bin/python -m pytest tests/python
# A file stays with one worker, as its tests share what they build.
IN_PARALLEL = --numprocesses $(JOBS) --maxprocesses 4 --dist loadfile

# $(call configure,FOLDER,OPTIONS) and $(call unit_tests,FOLDER)
configure = cmake -S . -B $(1) -DTENON_WERROR=$(WERROR) --log-level=WARNING $(2) >/dev/null
unit_tests = cmake --build $(1) -j $(JOBS) --target unit_tests && cd $(1) && ctest -j $(JOBS) --output-on-failure

.NOTPARALLEL:
.PHONY: all demo test test-full test-onnx unit-tests sanitize bench bench-suite bench-relay bench-scale bench-micro format lint install clean
.PHONY: test-pytorch bench-pytorch bench-language bench-whisper bench-billion bench-calls fuzz fuzzers test-packages foreign-packages lint-packages

all:
	@scripts/install-packages $(BUILD_PACKAGES)
	@$(call configure,$(BUILD))
	@cmake --build $(BUILD) -j $(JOBS)

demo: all $(VENV)/has-demo-packages
	$(VENV)/bin/python examples/demo/make_demo.py $(DEMO)
	$(BUILD)/tenon run $(DEMO)/demo.onnx -i $(DEMO)/input.png --scale 1/255 --top 3 --labels $(DEMO)/labels.txt

test: all unit-tests foreign-packages $(VENV)/has-test-packages
	$(PYTEST) $(IN_PARALLEL) -m "not full"

test-full: all unit-tests foreign-packages $(VENV)/has-test-packages test-pytorch
	$(PYTEST) $(IN_PARALLEL)

test-pytorch: all $(TORCH_VENV)/has-packages
	TENON=$(abspath $(BUILD))/tenon $(TORCH_VENV)/bin/python -m pytest tests/python/pytorch --numprocesses $(JOBS) --maxprocesses 4

test-onnx: all $(VENV)/has-test-packages
	$(PYTEST)/onnx_format/test_backend_suite.py -s -k whole_suite --suite-target cpu

unit-tests: test-packages
	@$(call configure,$(BUILD))
	@$(call unit_tests,$(BUILD))

fuzzers: test-packages $(VENV)/has-test-packages
	@scripts/install-packages libclang-rt-dev llvm
	@$(call configure,$(SANITIZED),$(SANITIZED_OPTIONS))
	@cmake --build $(SANITIZED) -j $(JOBS) --target fuzzers

fuzz: fuzzers
	$(VENV)/bin/python tests/fuzz/run.py $(SANITIZED) --jobs $(JOBS) --minutes $(MINUTES) $(FUZZERS)

sanitize: fuzzers
	@$(call unit_tests,$(SANITIZED))
	$(VENV)/bin/python tests/fuzz/run.py $(SANITIZED) --jobs $(JOBS)
	@$(call configure,$(BUILD)/tsan,-DTENON_SANITIZE=thread)
	@cmake --build $(BUILD)/tsan -j $(JOBS) --target test_threads test_devices
	@# The sanitizer of gcc 12 cannot start under the wide address randomisation of recent kernels.
	for name in threads devices; do \
	    $$(setarch -R true 2>/dev/null && echo setarch -R) $(BUILD)/tsan/tests/test_$$name || exit 1; done

bench: all $(BENCH_VENV)/has-packages
	$(BENCH_VENV)/bin/python bench/compare.py --tenon $(BUILD)/tenon $(MODELS)

bench-suite: all $(BENCH_VENV)/has-packages
	$(BENCH_VENV)/bin/python bench/compare.py --tenon $(BUILD)/tenon --json --folders $(FOLDERS) $(OPTIONS) \
	    $(if $(SUITES),--suites $(SUITES)) $(if $(ROWS),--rows $(ROWS)) >$(BUILD)/suite.json; \
	status=$$?; test -s $(BUILD)/suite.json && \
	$(BENCH_VENV)/bin/python bench/compare.py --from $(BUILD)/suite.json --chart $(BUILD)/suite.svg; exit $$status

# The peers are installed unless PEER_PYTHON names an environment that has them.
PEERS = $(if $(filter $(PEER_VENV)/%,$(PEER_PYTHON)),$(PEER_VENV)/has-packages)

bench-language: all $(VENV)/has-test-packages $(PEERS)
	$(VENV)/bin/python bench/language.py --tenon $(BUILD)/tenon --peer-python $(PEER_PYTHON) $(OPTIONS)

bench-whisper: all $(VENV)/has-test-packages $(PEERS)
	@scripts/install-packages espeak-ng
	$(VENV)/bin/python bench/transcription.py --tenon $(BUILD)/tenon --peer-python $(PEER_PYTHON) $(OPTIONS)

bench-billion: all $(VENV)/has-demo-packages
	TENON_LIBRARY=$(abspath $(BUILD))/libtenon.so $(VENV)/bin/python bench/billion.py $(OPTIONS)

bench-pytorch: all $(TORCH_VENV)/has-packages
	@scripts/install-packages g++
	$(TORCH_VENV)/bin/python bench/backends.py --build $(BUILD) $(OPTIONS)

bench-calls: all $(BENCH_VENV)/has-packages
	$(BENCH_VENV)/bin/python bench/calls.py --build $(BUILD)

bench-relay: all $(VENV)/has-demo-packages
	$(VENV)/bin/python bench/relay.py --build $(BUILD)

bench-scale: all $(VENV)/has-demo-packages
	$(VENV)/bin/python bench/scale.py --tenon $(BUILD)/tenon

bench-micro: all test-packages
	$(PYTHON) bench/micro.py --tenon $(BUILD)/tenon $(MODELS)

format: lint-packages $(VENV)/has-test-packages
	@clang-format -i $(C_FILES)
	$(VENV)/bin/ruff format

lint: lint-packages $(VENV)/has-test-packages
	@$(call configure,$(BUILD))
	@echo clang-format; clang-format --dry-run --Werror $(C_FILES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	@echo clang-tidy; printf '%s\n' $(TIDY_FILES) | xargs -P $(JOBS) -n 1 \
	    clang-tidy --quiet -p $(BUILD) --extra-arg=-fno-caret-diagnostics --extra-arg=-I$(CURDIR)/tests/rigs/zephyr
	@clang-tidy --quiet $(FIRMWARE_FILES) -- $(FIRMWARE_FLAGS)

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

clean:
	rm -rf $(BUILD)

test-packages:
	@scripts/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)

foreign-packages:
	@scripts/install-packages $(FOREIGN_PACKAGES)

lint-packages: test-packages
	@scripts/install-packages clang-format clang-tidy

$(VENV)/bin/pip $(BENCH_VENV)/bin/pip $(PEER_VENV)/bin/pip $(TORCH_VENV)/bin/pip:
	@scripts/install-packages python3 python3-venv
	$(PYTHON) -m venv $(@:/bin/pip=)

PIP_INSTALL = $(@D)/bin/pip install --quiet --disable-pip-version-check

$(VENV)/has-demo-packages: tests/requirements.txt | $(VENV)/bin/pip
	$(PIP_INSTALL) -c $< numpy onnx pillow
	@touch $@

$(VENV)/has-test-packages: tests/requirements.txt | $(VENV)/bin/pip
	@# One test uses a little of Ray, so compiling all of it to bytecode would be a waste.
	$(PIP_INSTALL) --no-compile --no-deps -c $< ray
	$(PIP_INSTALL) -r $<
	@touch $@

$(BENCH_VENV)/has-packages: bench/requirements.txt | $(BENCH_VENV)/bin/pip
	$(PIP_INSTALL) --no-deps -r $<
	@touch $@

$(PEER_VENV)/has-packages: bench/peer-requirements.txt | $(PEER_VENV)/bin/pip
	$(PIP_INSTALL) --no-deps -r $<
	@touch $@

$(TORCH_VENV)/has-packages: tests/torch-requirements.txt | $(TORCH_VENV)/bin/pip
	$(PIP_INSTALL) -r $<
	@touch $@
