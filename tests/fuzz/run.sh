#!/usr/bin/env bash
# run.sh PROGRAM FOLDER SECONDS TARGET
# Fuzzes one target from its seeds and from FOLDER/corpus/TARGET, which grows. Exits 1 at the first finding.
set -euo pipefail

program=$1 folder=$2 seconds=$3 target=$4
here=$(dirname "$0")
log=$folder/$target.log
mkdir -p "$folder/corpus/$target" "$folder/findings"

# A config can read the environment, so the program gets none of ours. Files in memory make several targets faster.
if env -i PATH="$PATH" LD_LIBRARY_PATH="${LD_LIBRARY_PATH:-}" TMPDIR=/dev/shm UBSAN_OPTIONS=print_stacktrace=1 \
  ASAN_OPTIONS=quarantine_size_mb=64 "$program" "--target=$target" -max_total_time="$seconds" -max_len=8192 \
  -timeout=10 -rss_limit_mb=1024 -malloc_limit_mb=256 -dict="$here/dictionaries/$target.dict" \
  -artifact_prefix="$folder/findings/$target-" "$folder/corpus/$target" "$here/seeds/$target" 2>"$log"; then
  echo "$target: $(tail -n 1 "$log"), and nothing found"
else
  echo "$target: found something, of which $log has the whole story"
  tail -n 40 "$log"
  exit 1
fi
