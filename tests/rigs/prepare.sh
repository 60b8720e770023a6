#!/usr/bin/env bash
# Usage: prepare.sh
#
# Install, fetch and build all that the tests on other kernels need, since they have no network.
set -euo pipefail

RIGS=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=scripts/lib/packages.sh
source "$RIGS/../../scripts/lib/packages.sh"

need qemu-system-x86:command:qemu-system-x86_64 qemu-system-arm:command:qemu-system-aarch64 \
	cpio:command:cpio debian-archive-keyring:file:/usr/share/keyrings/debian-archive-keyring.gpg
"$RIGS/cross-arm64.sh"
"$RIGS/qemu-kernel.sh" -s bullseye 'uname -rm'
"$RIGS/qemu-kernel.sh" -s bookworm 'uname -rm'
"$RIGS/qemu-kernel.sh" -s bookworm -a arm64 'uname -rm'
