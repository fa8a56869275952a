#!/bin/sh
# Install Debian packages where we may, or say how to. Each argument is PROGRAM:PACKAGE.
missing=
for pair in "$@"; do
    PATH="$PATH:/usr/sbin:/sbin" command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
[ -z "$missing" ] && exit 0

for elevate in "" "sudo -n"; do
    if command -v apt-get >/dev/null && [ "$($elevate id -u 2>/dev/null)" = 0 ]; then
        $elevate apt-get update -qq && $elevate apt-get install -y -qq $missing
        exit
    fi
done
echo "These tests need more programs. On Debian: sudo apt-get install$missing" >&2
exit 1
