#!/bin/busybox sh
# shellcheck shell=sh
# The first process of a guest of qemu-kernel.sh.
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
chmod 1777 /tmp /out
ip link set lo up

sh /command
status=$?
echo
# The busybox of bullseye has no base64.
tar -cz -C /out . | uuencode -m out | sed '1d; $d; s/^/RIG-OUT=/'
echo "RIG-EXIT=$status"
poweroff -f
