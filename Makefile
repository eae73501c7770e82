# Each target first installs what it lacks, with scripts/install-deps.sh.
#
#   make build     build/bin/reins and build/bin/reins-worker
#   make install   Build, and install into PREFIX with all the libraries that Reins needs
#   make package   The same tree as an archive, build/reins-*.tar.gz
#   make demo      Build, and train the quickstart recipe
#   make test      The C++ and Python tests
#   make soak      Long fault, scale and installation tests
#   make fuzz      Fuzz the parsers, with sanitizers, in build-fuzz
#   make lint      clang-format, clang-tidy, ruff and mypy
#   make clean     Remove the build folders
#
#   PREFIX=/opt/reins         Where to install (default: ~/.local), below DESTDIR if that is set
#   TORCH_DIR=/opt/libtorch   Use this libtorch, and download none to build
#   CMAKE_FLAGS=-D...         More options for CMake
#   JOBS=4                    Compilers at once (default: by cores and memory)
#   FUZZ_SECONDS=600          For each target
#   FUZZ_TARGETS="math json"  Default: all that have seeds in tests/fuzz/seeds

PREFIX ?= $(HOME)/.local
REINS_DEPS ?= $(HOME)/.cache/reins
export REINS_DEPS
JOBS ?= $(shell scripts/build-jobs.sh)
FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= $(notdir $(wildcard tests/fuzz/seeds/*))

VENV_BIN = $(REINS_DEPS)/venv/bin
NINJA = ninja -C build -j $(JOBS)
# OpenMP threads that spin for long make everything crawl once two programs share the cores.
PYTEST = GOMP_SPINCOUNT=2000 REINS_BUILD_DIR=build "$(VENV_BIN)/python" -m pytest

.PHONY: build install package demo test soak fuzz lint clean configure test-deps
# Ninja does the parallel work, and apt and pip cannot run twice at once.
.NOTPARALLEL:

build: configure
	$(NINJA) reins reins-worker

# Not every shell expands the ~ of PREFIX=~/reins.
install: build
	scripts/install-deps.sh runtime
	cmake --install build --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

package: build
	scripts/install-deps.sh runtime package
	$(NINJA) archive

# A new checkpoint folder each time, or a second demo would find the run finished.
demo: build
	build/bin/reins run quickstart checkpointing.checkpoint_dir=results/demo_$$(date +%Y%m%d_%H%M%S)

test: test-deps configure
	$(NINJA)
	OMP_NUM_THREADS=1 ctest --test-dir build -j $(JOBS) --output-on-failure --no-tests=error
	$(PYTEST)

soak: test-deps configure
	$(NINJA)
	scripts/install-deps.sh soak
	$(PYTEST) -m soak

fuzz:
	scripts/install-deps.sh build fuzz
	CC=clang-19 CXX=clang++-19 cmake -B build-fuzz -G Ninja -DREINS_FUZZ=ON
	ninja -C build-fuzz -j $(JOBS) reins-fuzz
	echo $(FUZZ_TARGETS) | xargs -n 1 -P $(JOBS) tests/fuzz/run.sh build-fuzz/bin/reins-fuzz build-fuzz $(FUZZ_SECONDS)

lint: configure
	scripts/install-deps.sh torch test lint
	git ls-files -z '*.h' '*.cpp' '*.cu' '*.cuh' '*.proto' | xargs -0 clang-format-19 --dry-run --Werror
	"$(VENV_BIN)/ruff" format --check
	"$(VENV_BIN)/ruff" check
	"$(VENV_BIN)/mypy"
	$(NINJA) reins_proto reins_tensorboard_proto
	scripts/tidy.py -p build -j $(JOBS)

clean:
	rm -rf build build-fuzz

configure:
	scripts/install-deps.sh build $(if $(TORCH_DIR),,torch)
	cmake -B build -G Ninja $(if $(TORCH_DIR),-DREINS_TORCH_DIR="$(TORCH_DIR)") $(CMAKE_FLAGS)

test-deps:
	scripts/install-deps.sh torch test
