# shellcheck shell=bash
# A C++ host's exceptions, and a Python host's Ctrl-C.
. "$SOURCE/test/support/harness.sh"

needs g++
export OPAL_MCA_transport=self,sm
compile exceptions.o -c -g "$SOURCE/test/transport/exceptions.cpp"
compile exceptions exceptions.o -lstdc++
expect 0 ./exceptions
if [[ -z $SANITIZER ]]; then # the host's own copy of the unwinder is hidden from libopal
    g++ -static-libgcc -static-libstdc++ exceptions.o "-L$PREFIX/lib" -lopal \
        "-Wl,-rpath,$PREFIX/lib" -o exceptions
    expect 0 ./exceptions
fi

[[ -z $SANITIZER ]] || skip "Python cannot load a library that was built with a sanitizer"
expect 0 python3 - "$SOURCE/examples/interrupt.py" "$PREFIX/lib/libopal.so.0" <<'END'
import signal
import subprocess
import sys
import time
from pathlib import Path

signal.signal(signal.SIGINT, signal.default_int_handler)  # an ignored one would be inherited
with subprocess.Popen([sys.executable, *sys.argv[1:]], stdout=subprocess.PIPE, text=True) as host:
    host.stdout.readline()
    while Path(f"/proc/{host.pid}/stat").read_text().rpartition(") ")[2][0] != "S":
        time.sleep(0.01)
    time.sleep(0.1)
    host.send_signal(signal.SIGINT)
    print(host.stdout.read())
sys.exit(host.returncode)
END
holds out "the worker was interrupted while waiting for the receive from any peer"
