#!/bin/bash
# libopal works when it was loaded with RTLD_LOCAL, and goes away whole when it is unloaded.
. "$SOURCE/test/support/harness.sh"
[[ -z $SANITIZER ]] || skip "Python cannot load a library that was built with a sanitizer"

library=$PREFIX/lib/libopal.so.0
OPAL_MCA_shmem=sysv expect 0 python3 "$SOURCE/examples/segment.py" "$library"
holds out 'hello through sysv'
OPAL_MCA_shmem=svsv expect 1 python3 "$SOURCE/examples/segment.py" "$library"
holds err 'did you mean sysv?'

PYTHONPATH=$SOURCE/examples expect 0 python3 -B - "$library" <<'END'
import _ctypes
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import segment


def mapped() -> list[str]:
    return re.findall(r"/(libopal\.so|mca_\w+\.so)", Path("/proc/self/maps").read_text())


with ThreadPoolExecutor(1) as thread:  # it outlives the library that it has used
    for _ in range(20):
        opal = segment.load(sys.argv[1])
        assert thread.submit(segment.greet, opal).result() == "hello through mmap"
        assert set(mapped()) == {"libopal.so"}, mapped()
        _ctypes.dlclose(opal._handle)
        assert not mapped(), mapped()

# No fork or exit handler of the unloaded library is left.
if os.fork() == 0:
    sys.exit(segment.greet(segment.load(sys.argv[1])) != "hello through mmap")
assert os.wait()[1] == 0
END
