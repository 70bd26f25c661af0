#!/bin/bash
# The cases of test/conformance, against a moved copy of the installation.
. "$SOURCE/test/support.sh"

python3 "$SOURCE/test/conformance/run" "$PREFIX"
