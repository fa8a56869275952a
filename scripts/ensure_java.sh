#!/bin/sh
# Spark needs Java 17 or later. Install Debian's where we may, or say how to.
version=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.*version "\([0-9]*\).*/\1/p')
[ "${version:-0}" -ge 17 ] && exit 0

if [ -n "$JAVA_HOME" ]; then
    echo "Spark needs Java 17 or later, and JAVA_HOME holds none. Run: unset JAVA_HOME" >&2
    exit 1
fi
if ! command -v apt-get >/dev/null; then
    echo "Spark needs Java 17 or later. Install it; on macOS, run: brew install openjdk@17" >&2
    exit 1
fi
for elevate in "" "sudo -n"; do
    if [ "$($elevate id -u 2>/dev/null)" = 0 ]; then
        $elevate apt-get update -qq || exit 1
        $elevate apt-get install -y -qq openjdk-17-jre-headless ||
            $elevate apt-get install -y -qq default-jre-headless
        exit
    fi
done
echo "Spark needs Java 17 or later. Run: sudo apt-get install openjdk-17-jre-headless" >&2
exit 1
