#!/usr/bin/env bash
# Prints how many compilers to run at once: one a core, as long as each can have the 2 GiB that libtorch's headers take.
set -euo pipefail

bytes=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024))
container_limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true)
if [[ $container_limit =~ ^[0-9]+$ ]] && ((container_limit < bytes)); then bytes=$container_limit; fi

fit=$((bytes >> 31))
cores=$(env -u OMP_NUM_THREADS nproc)
echo $((fit < 1 ? 1 : fit < cores ? fit : cores))
