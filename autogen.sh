#!/bin/sh
# Generates configure. Needs Autoconf, Automake and Libtool; a release tarball does not.
set -eu
cd "$(dirname "$0")"

# libltdl's sources are for cross builds, where the system has none.
[ -f libltdl/configure ] || libtoolize --quiet --force --copy --ltdl=libltdl --subproject
autoreconf --install --warnings=all,no-portability,no-override
