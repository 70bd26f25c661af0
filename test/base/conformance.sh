#!/bin/bash
# The cases of test/base/settings, against a moved copy of the installation.
. "$SOURCE/test/support/harness.sh"

python3 "$SOURCE/test/base/settings/run" "$PREFIX"
