#!/usr/bin/env bash
# Usage: [SUITE=CODENAME] [DEPS=1] fetch-debs.sh ARCH DIR PACKAGE...
#
# Download Debian packages of any architecture and unpack them into DIR. Nothing is installed, and
# apt's state is private. A linux-image-* meta-package gives the kernel that it points to.
#
#   SUITE          another release than this machine's, from the same mirror
#   DEPS=1         with dependencies, as for a sysroot
#   DEBIAN_MIRROR  the mirror's URL, where apt knows of none
set -euo pipefail

# shellcheck source=scripts/lib/packages.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/packages.sh"

(($# >= 3)) || die "usage: $0 ARCH DIR PACKAGE..."
arch=$1
mkdir -p "$2"
dest=$(realpath "$2")
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial archives/partial
touch status

known_sources() {
	# shellcheck disable=SC2016 # apt's syntax
	apt-get indextargets --format '$(REPO_URI) $(CODENAME)' "$@" | sort -u
}
if [[ ${DEBIAN_MIRROR:-} ]]; then
	echo "$DEBIAN_MIRROR ${SUITE:-bookworm}"
elif [[ ${SUITE:-} ]]; then
	known_sources 'Label: Debian' | sed -n "1s/ .*/ $SUITE/p"
else
	known_sources 'Origin: Debian'
fi | sed 's|.*|deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] & main|' >sources.list
[[ -s sources.list ]] || die "apt knows no Debian mirror: run apt-get update, or set DEBIAN_MIRROR"

# This machine's configuration applies, for its proxies. Its hooks do not.
printf '#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n' >apt.conf
options=(-c "$work/apt.conf" -o "APT::Architecture=$arch" -o "APT::Architectures=$arch"
	-o "APT::Sandbox::User=$(id -un)" -o "Dir::Etc::SourceList=$work/sources.list"
	-o Dir::Etc::SourceParts=/dev/null -o "Dir::State::Lists=$work/lists"
	-o "Dir::State::Status=$work/status" -o "Dir::Cache=$work")
apt-get "${options[@]}" -qq --error-on=any update

if [[ ${DEPS:-} ]]; then
	apt-get "${options[@]}" -qq install --download-only --no-install-recommends "$@" >/dev/null
else
	for package; do
		kernel=$(apt-cache "${options[@]}" depends "$package" |
			sed -n 's/^ *Depends: \(linux-image-[0-9].*\)/\1/p')
		(cd archives && apt-get "${options[@]}" -qq download "${kernel:-$package}")
	done
fi
for deb in archives/*.deb; do
	dpkg-deb -x "$deb" "$dest"
done
# Absolute links would lead to this machine's files.
find "$dest" -type l -lname '/*' | while read -r link; do
	ln -sfnr "$dest$(readlink "$link")" "$link"
done
