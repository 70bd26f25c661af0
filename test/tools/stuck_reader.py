"""opal_run while nobody reads its output. The cases wait for seconds, so they run side by side."""

import fcntl
import os
import select
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

PATIENCE = 60
FLOOD = "exec yes"


def require(holds: object, what: str) -> None:
    if not holds:
        sys.exit(f"failed: {what}")


class Job:
    """Two ranks, whose output is a pipe that is full from the start."""

    def __init__(self, script: str, *options: str, apart: bool = False, flags: int = 0) -> None:
        self.reader, self.writer = os.pipe()
        self.filling = os.write(self.writer, bytes(fcntl.fcntl(self.writer, fcntl.F_GETPIPE_SZ)))
        fcntl.fcntl(self.writer, fcntl.F_SETFL, flags)
        self.alive, held = os.pipe()  # every process of the job holds it, and each rank writes once
        script = f"echo >/dev/fd/{held}; {script}"
        self.run = subprocess.Popen(
            ["opal_run", "-n", "2", *options, "sh", "-c", script], pass_fds=[held],
            stdout=self.writer, stderr=subprocess.PIPE if apart else self.writer)
        os.close(held)

    def started(self) -> "Job":
        for _ in range(2):
            os.read(self.alive, 1)
        return self

    def ends_with(self, status: int) -> None:
        while True:
            if not select.select([self.alive], [], [], PATIENCE)[0]:
                self.run.kill()
                sys.exit(f"failed: {self.run.args!r} goes on")
            if not os.read(self.alive, 2):
                break
        require(self.run.wait() == status, f"{self.run.args!r} ended with {self.run.returncode}")

    def read_all(self) -> bytes:
        os.close(self.writer)
        with os.fdopen(self.reader, "rb") as reader:
            return reader.read()[self.filling:]


def time_out() -> None:
    job = Job(FLOOD, "--timeout", "0.3")
    job.ends_with(124)
    require(os.get_blocking(job.writer), "the shared pipe has become non-blocking")


def time_out_after_the_ranks() -> None:
    job = Job("echo unread", "--timeout", "0.3")
    job.ends_with(124)
    require(job.read_all().count(b"unread\n") == 2, "output is lost after the timeout")


def failure() -> None:
    job = Job(f"[ $OPAL_RANK = 0 ] && {FLOOD}; echo unread; exit 3", apart=True)
    job.ends_with(3)
    said = job.run.communicate()[1]
    require(b"rank 1 exited with status 3" in said and b"opal_keeper stays" in said, repr(said))
    require(b"unread\n" in job.read_all(), "a failed job's output is lost")


def only_messages() -> None:
    Job("exit 3", "-n", "1").ends_with(3)


def bad_option() -> None:
    Job("", "--timeout", "soon").ends_with(1)


def signals() -> None:
    for number in signal.SIGTERM, signal.SIGKILL:
        job = Job(FLOOD).started()
        job.run.send_signal(number)
        job.ends_with(-number)


def keeper_killed() -> None:
    Job(f"[ $OPAL_RANK = 0 ] && {FLOOD}; kill -9 $PPID").ends_with(137)


def normal_end() -> None:
    job = Job("seq 5000").started()
    time.sleep(4)  # longer than a failed job would wait
    require(job.read_all().count(b"\n") == 10000, "output is lost after a normal end")
    job.ends_with(0)


def back_pressure() -> None:
    job = Job("head -c 20000000 /dev/zero; touch flooded", flags=os.O_NONBLOCK).started()
    time.sleep(1)
    require(not os.path.exists("flooded"), "opal_run has buffered it all")
    require(job.read_all() == bytes(40000000), "output is lost in a non-blocking pipe")
    job.ends_with(0)


def late_reader_of_a_failure() -> None:
    job = Job("[ $OPAL_RANK = 0 ] || { kill $PPID; seq 5000; exit 3; }")
    job.ends_with(3)
    require(b"5000\nopal_run: rank 1 exited" in job.read_all(), "a pager loses the failure")


def reader_that_leaves() -> None:
    job = Job("[ $OPAL_RANK = 0 ] || { echo $PPID >keeper; seq 5000; exit 3; }")
    job.ends_with(3)
    with open("keeper") as file:
        keeper = os.pidfd_open(int(file.read()))
    require(not select.select([keeper], [], [], 0)[0], "the keeper has not stayed")
    os.close(job.reader)
    require(select.select([keeper], [], [], PATIENCE)[0], "the keeper outlives its reader")


def slow_reader_of_a_failure() -> None:
    job = Job("[ $OPAL_RANK = 0 ] || { seq 5000; exit 3; }").started()
    for _ in range(45):
        time.sleep(0.1)
        job.filling -= len(os.read(job.reader, 10))
    require(b"5000\nopal_run: rank 1 exited" in job.read_all(), "a slow reader loses output")
    job.ends_with(3)


def main() -> None:
    cases = [time_out, time_out_after_the_ranks, failure, only_messages, bad_option, signals,
             keeper_killed, normal_end, back_pressure, late_reader_of_a_failure,
             reader_that_leaves, slow_reader_of_a_failure]
    with ThreadPoolExecutor(len(cases)) as pool:
        for result in [pool.submit(case) for case in cases]:
            result.result()


if __name__ == "__main__":
    main()
