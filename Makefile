# Each target installs what it lacks (scripts/setup) and builds through the CMake presets.
BUILD := build/release
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
FASHION_MNIST ?= /usr/share/datasets/fashion-mnist
CONFIGURE := cmake --preset release --log-level=WARNING
COMPILE := cmake --build --preset release --parallel $(JOBS)

.PHONY: all test test-sanitize test-races test-arm test-avx512 test-conda fuzz soak
.PHONY: runner demo bench wheel parity gpu-check lint clean
.NOTPARALLEL:

all:
	@scripts/setup build
	$(CONFIGURE)
	$(COMPILE) --target transom_cli transom_c

runner:
	@scripts/setup runner
	cmake --preset runner --log-level=WARNING
	cmake --build --preset runner --parallel $(JOBS)

test:
	@scripts/setup build test
	$(CONFIGURE) -DTRANSOM_TESTS=ON
	$(COMPILE)
	ctest --preset release --parallel $(JOBS) --no-tests=error

test-sanitize:
	@scripts/setup build test sanitize
	cmake --preset sanitize --log-level=WARNING
	cmake --build --preset sanitize --parallel $(JOBS)
	ctest --preset sanitize --parallel $(JOBS) --no-tests=error

test-races:
	scripts/test-races

test-arm:
	scripts/test-arm

test-avx512:
	scripts/test-avx512

test-conda:
	scripts/test-conda

fuzz:
	scripts/fuzz $(FUZZ)

soak:
	@scripts/setup build test demo
	$(CONFIGURE) -DTRANSOM_TESTS=ON
	$(COMPILE) --target soak_tests transom_cli
	$(BUILD)/tests/soak/soak_tests
	scripts/check-kills

demo:
	@scripts/setup build demo
	$(CONFIGURE)
	$(COMPILE) --target transom_demo transom_cli transom_c
	$(BUILD)/examples/transom_demo $(FASHION_MNIST) build/demo
	$(BUILD)/transom train nets/digits.net $(FASHION_MNIST) --out build/demo/digits --overwrite \
	  --epochs 2 --limit 12800

bench:
	scripts/bench $(BENCH)

wheel:
	scripts/wheel

parity:
	scripts/parity

gpu-check:
	scripts/gpu-check

lint:
	scripts/lint

clean:
	rm -rf build dist
