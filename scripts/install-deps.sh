#!/usr/bin/env bash
# Installs what is missing, on Debian 12 or Ubuntu 24.04: system packages through apt, and Python packages into
# ${REINS_DEPS:-~/.cache/reins}/venv. Reins needs no Python: that is where it finds libtorch, and its tests their
# oracles. The W&B and MLflow clients that the tests use go into trackers/, beside it. Where there is micromamba,
# runtime/ and package-checks/ there come from conda-forge.
set -euo pipefail

usage() {
  echo "usage: $0 [build] [torch] [runtime] [package] [test] [soak] [lint] [fuzz]    (default: build torch)" >&2
  exit 2
}

packages=()
requirements=()
(($#)) || set -- build torch
for part; do
  case $part in
    build)
      packages+=(ca-certificates ccache cmake g++ make mold ninja-build pkgconf protobuf-compiler protobuf-compiler-grpc
        libabsl-dev libboost-dev libcli11-dev libgloo-dev libgmock-dev libgrpc++-dev libgtest-dev libpcre2-dev
        libprotobuf-dev librapidcheck-dev libsimdjson-dev
        libspdlog-dev libsqlite3-dev libsqlitecpp-dev libssl-dev libutf8proc-dev libxxhash-dev libyaml-cpp-dev
        libjpeg-dev libpng-dev libwebp-dev zlib1g-dev nlohmann-json3-dev libcivetweb-dev prometheus-cpp-dev)
      # Any of libcurl's variants will do, and installing one would remove another.
      pkg-config --exists libcurl 2>/dev/null || packages+=(libcurl4-openssl-dev)
      ;;
    torch) requirements+=(torch==2.11.0 pyarrow==25.0.1) ;;
    runtime) ;;
    package) packages+=(pigz) ;;
    test)
      requirements+=(--requirement "$(dirname "$0")/requirements-test.txt")
      packages+=(bubblewrap iproute2 prometheus)
      # Ubuntu has Chromium only as a snap. The page's tests also take Google Chrome, and skip without either.
      grep -qsx ID=ubuntu /etc/os-release || packages+=(chromium)
      ;;
    # The tests start their own daemons, on other ports and sockets than any that these packages start.
    soak) packages+=(git munge slurm-client slurmctld slurmd) ;;
    lint) packages+=(clang-format-19 clang-tidy-22 git) ;;
    fuzz) packages+=(clang-19 libclang-rt-19-dev llvm-19) ;;
    *) usage ;;
  esac
done
((${#requirements[@]} == 0)) || packages+=(python3-venv)

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This system has no apt. Reins needs what Debian calls: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "There is no sudo here. Ask an administrator to run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
  # Tests start servers of their own, so one that was installed for them is not left listening.
  if [[ " ${missing[*]} " == *" prometheus "* && -d /run/systemd/system ]]; then
    "${as_root[@]}" systemctl disable --now prometheus
  fi
}

install_requirements() {
  local venv=${REINS_DEPS:-$HOME/.cache/reins}/$1
  shift
  [[ -x $venv/bin/pip ]] || /usr/bin/python3 -m venv "$venv"
  local install=("$venv/bin/python" -m pip install --disable-pip-version-check "$@")
  # Without an index, pip succeeds only if everything is there already.
  "${install[@]}" --quiet --no-index 2>/dev/null || "${install[@]}"
}

# from_conda_forge FOLDER WITHOUT PACKAGE...: WITHOUT says what follows where there is no micromamba.
from_conda_forge() {
  local prefix=${REINS_DEPS:-$HOME/.cache/reins}/$1 without=$2
  shift 2
  [[ $(cat "$prefix/.reins-packages" 2>/dev/null) != "$*" ]] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "There is no micromamba here, so $without." >&2
    return
  fi
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
  echo "$*" >"$prefix/.reins-packages"
}

((${#packages[@]} == 0)) || install_packages "${packages[@]}"
((${#requirements[@]} == 0)) || install_requirements venv "${requirements[@]}"
[[ " $* " != *" test "* ]] || install_requirements trackers --requirement "$(dirname "$0")/requirements-trackers.txt"
# This libstdc++ is built for old systems, and is newer than any that a cluster's NCCL plugin is likely to need.
[[ " $* " != *" runtime "* ]] ||
  from_conda_forge runtime "Reins gets this system's libstdc++, which may need a newer glibc" libstdcxx=15.3.0
# RHEL 9's glibc, on which the tests run the archive.
[[ " $* " != *" soak "* ]] ||
  from_conda_forge package-checks "some tests of the archive will skip" sysroot_linux-64=2.34 cuda-cuobjdump=13.0.85
