#!/bin/sh
# Install the servers and PHP that the tests start, or say how to.
set -eu

packages=$(xargs < "$(dirname "$0")/apt-packages.txt")
installed=$(dpkg-query --show --showformat='${db:Status-Status}\n' $packages 2>/dev/null | grep -cx installed || true)

if [ "$installed" -eq "$(echo "$packages" | wc -w)" ]; then
    exit 0
elif [ "$(id -u)" -eq 0 ] && command -v apt-get >/dev/null; then
    echo "Installing $packages"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $packages >/dev/null
else
    echo "Tests that need a missing server or PHP are skipped. On Debian, this installs them:"
    echo "    sudo apt-get install --no-install-recommends $packages"
fi
