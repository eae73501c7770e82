#!/usr/bin/env bash
# make-archive.sh BUILD NAME: packs an installation of the build folder as BUILD/NAME.tar.gz, beside its checksum.
set -euo pipefail
cd "$1"
name=$2
stage=$PWD/stage

rm -rf "$stage" "$name.tar.gz" "$name.tar.gz.sha256"
trap 'rm -rf "$stage"' EXIT
DESTDIR='' cmake --install . --prefix "$stage/$name" | tail -n 1 | grep -o 'needs glibc.*' | sed 's/^/The archive /'
# Most of it is GPU code that is compressed already, so a higher level gains little.
tar --create --directory "$stage" --sort=name --owner=0 --group=0 --numeric-owner --mode=go+rX,go-w "$name" |
  pigz --fast >"$stage/archive"
mv "$stage/archive" "$name.tar.gz"
sha256sum "$name.tar.gz" >"$name.tar.gz.sha256"
echo "Wrote $PWD/$name.tar.gz and its .sha256"
