BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

.PHONY: all unit-tests
all:
	@cmake -S . -B $(BUILD) -DTENON_WERROR=ON --log-level=WARNING
	@cmake --build $(BUILD) -j $(JOBS)

unit-tests: all
	@cmake --build $(BUILD) -j $(JOBS) --target unit_tests
	cd $(BUILD) && ctest -j $(JOBS) --output-on-failure
