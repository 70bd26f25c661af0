"""opal_run on a terminal: rank 0 reads it, and Ctrl-C reaches each rank once and ends the job."""

import os
import pty
import signal
import sys

# A shell can lose an interrupt while it starts a command, so the command itself says when it is up.
ECHO_AND_SLEEP = """
import os, signal, sys, time
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.write(1, f"{os.environ['OPAL_RANK']} read [{sys.stdin.readline().strip()}]\\n".encode())
time.sleep(600)
"""

COUNT_INTERRUPTS = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
os.write(1, b"ready\\n")
signal.sigwait([signal.SIGINT])
os.write(1, b"twice\\n" if signal.sigtimedwait([signal.SIGINT], 0.3) else b"once\\n")
"""


class Session:
    def __init__(self, *arguments: str) -> None:
        self.shown = b""
        self.pid, self.terminal = pty.fork()
        if self.pid == 0:
            for number in signal.SIGINT, signal.SIGHUP:  # ignored under `&` and under nohup
                signal.signal(number, signal.SIG_DFL)
            os.execvp("opal_run", ["opal_run", "-n", "2", "--grace", "60", *arguments])

    def await_text(self, text: bytes, times: int) -> None:
        try:
            while self.shown.count(text) < times:
                self.shown += os.read(self.terminal, 4096)
        except OSError:
            sys.exit(f"failed: {text!r} is not {times} times in {self.shown!r}")

    def await_end(self, wanted: int) -> None:
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if status != wanted:
            sys.exit(f"failed: opal_run ended with {status}, not {wanted}: {self.shown!r}")


def main() -> None:
    signal.alarm(120)
    session = Session("sh", "-c", '"$@"; true', "sh", sys.executable, "-c", ECHO_AND_SLEEP)
    os.write(session.terminal, b"words\n")
    session.await_text(b"0 read [words]", 1)
    session.await_text(b"1 read []", 1)
    os.write(session.terminal, b"\x03")
    session.await_end(-signal.SIGINT)

    # A rank that has left the terminal's process group must get it from opal_run.
    for wrapper in "env", "setsid":
        session = Session(wrapper, sys.executable, "-c", COUNT_INTERRUPTS)
        session.await_text(b"ready", 2)
        os.write(session.terminal, b"\x03")
        session.await_text(b"once", 2)
        session.await_end(0)

    session = Session("sh", "-c", "echo ready; exec sleep 600")
    session.await_text(b"ready", 2)
    os.close(session.terminal)
    session.await_end(-signal.SIGHUP)


if __name__ == "__main__":
    main()
