"""Runs the tests of ucx_perftest that match opal_bench's workloads, over shared memory on CPUs 0
and 1, and prints `name value` lines under opal_bench's names.

    perftest.py UCX_PERFTEST SCALE"""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

ISOLATED = "OPAL_BENCH_ISOLATED"  # set in a network namespace of our own
PORT = 13337


class Test(NamedTuple):
    name: str
    size: int
    iterations: int
    runs: int = 5  # as opal_bench, whose figure is their median


TESTS = {
    "am_8_ns": Test("ucp_am_lat", 8, 50_000),
    # Its receiver counts up to the number of iterations before it takes any message, which stalls
    # the sender. In a run of seconds, that is over before the interval that read_time() uses.
    "am_stream_8_ns": Test("ucp_am_bw", 8, 60_000_000, runs=1),
    "put_8_ns": Test("ucp_put_lat", 8, 50_000),
    "fetch_add_8_ns": Test("ucp_fadd", 8, 200_000),
    "put_stream_1048576_ns": Test("ucp_put_bw", 1 << 20, 500),
}


def read_time(csv: str) -> float:
    """Nanoseconds per message since the last progress report, which comes each second. It is
    from the rate, which has more digits than the latency, and counts both ways of a ping-pong."""
    header, *_, final = (line.split(",") for line in csv.splitlines() if line.count(",") >= 7)
    return 1e9 / float(final[header.index("avg_mr")])


def is_listening() -> bool:
    """Asks the kernel, since the server would take any connection for its client."""
    return bool(re.search(rf":{PORT:04X} 0+:0000 0A ", Path("/proc/net/tcp").read_text()))


def measure(program: str, test: Test, scale: int) -> float:
    # With all of "sm", a long put goes through the kernel (cma) and is several times slower.
    common = ["env", "UCX_TLS=self,posix", "UCX_NET_DEVICES=lo", program, "-p", str(PORT)]
    iterations = max(test.iterations // scale, 1)
    with subprocess.Popen([*common, "-c", "1"], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not is_listening():
                time.sleep(0.005)
            return read_time(subprocess.run(
                [*common, "-c", "0", "-v", "-t", test.name, "-s", str(test.size),
                 "-n", str(iterations), "-w", str(min(iterations, 50_000)), "127.0.0.1"],
                check=True, stdout=subprocess.PIPE, text=True).stdout)
        finally:
            server.terminate()


def main(program: str, scale: str) -> None:
    if not os.environ.get(ISOLATED):
        sys.exit("ucx_perftest's server listens on every address, so it runs only in a network "
                 "namespace of its own, and `unshare --net` is not permitted here.")
    # Leaving by an exception ends both of its processes, which would otherwise spin for ever.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for figure, test in TESTS.items():
        times = [measure(program, test, int(scale)) for _ in range(test.runs)]
        print(f"{figure} {median(times):.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
