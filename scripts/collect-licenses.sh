#!/usr/bin/env bash
# collect-licenses.sh FOLDER NAME=FILE...: copies the licence of each bundled library into FOLDER, and writes an index
# that names its package and where its source is. A library comes from a wheel, from conda-forge or from apt.
set -euo pipefail
shopt -s nullglob

folder=$1
shift
# Headers and static libraries, whose code is inside the programs.
compiled_in=(libboost-dev libcli11-dev libgloo-dev libsqlitecpp-dev libxxhash-dev nlohmann-json3-dev)

# record WHAT PACKAGE ORIGIN LICENCE...
record() {
  (($# > 3)) || return 1
  install -D --mode=644 --target-directory="$folder/$2" "${@:4}" || exit
  printf '%-50s %-36s %s\n' "$1" "$2/" "$3" >>"$folder/INDEX.txt"
}

from_wheel() {
  local site=${2%%/site-packages/*}/site-packages files info
  [[ $2 == */site-packages/* ]] && files=$(grep -lF "${2#"$site"/}," "$site"/*.dist-info/RECORD) || return
  info=${files%%/RECORD*}
  record "$1" "$(basename "$info" .dist-info)" "the wheel of that name" "$info"/licenses/* "${2%/lib/*}"/LICENSE*
}

from_conda() {
  local prefix=${2%/lib/*} manifests package
  manifests=("$prefix"/conda-meta/*.json)
  ((${#manifests[@]})) && package=$(grep -lF "\"lib/${2##*/}\"" "${manifests[@]}") || return
  record "$1" "$(basename "$package" .json)" "conda-forge; source: GCC of that version" \
    "$prefix"/share/licenses/libstdc++/* /usr/share/common-licenses/GPL-[3]
}

from_package() {
  local source
  source=$(dpkg-query --show --showformat='${source:Package}=${source:Version}' "$2" 2>/dev/null) || return
  record "$1" "${2%:*}" "$system; source: apt-get source $source" /usr/share/doc/"${2%:*}"/copyrigh[t]
}

from_apt() {
  local owner
  # dpkg knows some files by their path from before /lib became a link into /usr.
  owner=$(dpkg-query --search "$2" 2>/dev/null || dpkg-query --search "${2#/usr}" 2>/dev/null) || return
  from_package "$1" "${owner%%: *}"
}

unknown() { echo "No licence was found for $1. Add it to $folder before you pass this installation on." >&2; }

# shellcheck source=/dev/null
system=$(. /etc/os-release && echo "$PRETTY_NAME")
rm -rf "$folder"
mkdir -p "$folder"
cat >"$folder/INDEX.txt" <<'END'
Reins is under Apache-2.0 (../LICENSE). The libraries in lib/reins are their makers' unchanged files, under their own
terms. They are linked dynamically, so you may replace any with your own build. NVIDIA's may be used only by Reins.
Each row gives a library, the folder here that holds its licence, and its origin. Texts that a licence cites from
/usr/share/common-licenses are in common-licenses/.

END
for common in /usr/share/common-license[s]; do cp --recursive --dereference "$common" "$folder"; done

for library; do
  name=${library%%=*} file=${library#*=}
  from_wheel "$name" "$file" || from_conda "$name" "$file" || from_apt "$name" "$file" || unknown "$file"
done
for package in "${compiled_in[@]}"; do from_package "(compiled in)" "$package" || unknown "$package"; done
