#!/bin/sh
# Generates configure. Needs Autoconf, Automake and Libtool; a release tarball does not.
set -eu
cd "$(dirname "$0")"
autoreconf --install --warnings=all
