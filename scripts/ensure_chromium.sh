#!/bin/sh
# The report's tests drive Chromium, or the browser that CHROMIUM names.
for browser in "${CHROMIUM:-chromium}" chromium-browser google-chrome; do
    command -v "$browser" >/dev/null && exit 0
done
exec "$(dirname "$0")/ensure_packages.sh" chromium:chromium
