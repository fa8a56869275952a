#!/bin/sh
# The report's tests drive Chromium. Install Debian's where we may, or say how to.
for browser in "${CHROMIUM:-chromium}" chromium-browser google-chrome; do
    command -v "$browser" >/dev/null && exit 0
done

if ! command -v apt-get >/dev/null; then
    echo "The tests need Chromium or Chrome. Install one, and set CHROMIUM to its program." >&2
    exit 1
fi
for elevate in "" "sudo -n"; do
    if [ "$($elevate id -u 2>/dev/null)" = 0 ]; then
        $elevate apt-get update -qq && $elevate apt-get install -y -qq chromium
        exit
    fi
done
echo "The tests need Chromium. Run: sudo apt-get install chromium" >&2
exit 1
