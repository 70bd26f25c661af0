"""opal_run on a terminal: input, Ctrl-C, Ctrl-Z, and what the ranks see of it."""

import fcntl
import os
import pty
import signal
import struct
import sys
import termios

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

WATCH_WINDOW = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print("terminal:", os.isatty(1), os.isatty(2), flush=True)
while os.get_terminal_size(1).columns != 99:
    print("columns:", os.get_terminal_size(1).columns, flush=True)
    signal.sigwait([signal.SIGWINCH])
print("resized", flush=True)
"""

# Ctrl-Z itself does not stop this one.
AWAIT_RESUMPTION = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT, signal.SIGTSTP])
os.write(1, b"ready\\n")
signal.sigwait([signal.SIGCONT])
os.write(1, b"resumed\\n")
"""


def set_columns(terminal: int, columns: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))


class Session:
    def __init__(self, *arguments: str) -> None:
        self.shown = b""
        self.pid, self.terminal = pty.fork()
        if self.pid == 0:
            for number in signal.SIGINT, signal.SIGHUP, signal.SIGTSTP:  # perhaps ignored
                signal.signal(number, signal.SIG_DFL)
            set_columns(0, 77)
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


def check_window() -> None:
    for option, tag in ("--bind-to=none", b""), ("--tag-output", b"[1] "):
        session = Session(option, sys.executable, "-c", WATCH_WINDOW)
        session.await_text(b"terminal: True True\r\n", 2)
        session.await_text(b"columns: 77\r\n", 2)
        set_columns(session.terminal, 99)
        session.await_text(b"resized\r\n", 2)
        session.await_text(tag + b"resized\r\n", 1)
        session.await_end(0)

    session = Session("--tag-output", "sh", "-c", '[ $OPAL_RANK = 1 ] || { printf "name? "; cat; }')
    session.await_text(b"[0] name? ", 1)
    os.write(session.terminal, b"\x04")
    session.await_end(0)


def check_suspension() -> None:
    session = Session(sys.executable, "-c", AWAIT_RESUMPTION)
    session.await_text(b"ready", 2)
    os.write(session.terminal, b"\x1a")
    status = os.waitpid(session.pid, os.WUNTRACED)[1]
    if not os.WIFSTOPPED(status) or os.WSTOPSIG(status) != signal.SIGTSTP:
        sys.exit(f"failed: Ctrl-Z gave the wait status {status:#x}")
    os.kill(session.pid, signal.SIGCONT)
    session.await_text(b"resumed", 2)
    session.await_end(0)


def main() -> None:
    signal.alarm(120)
    os.environ.pop("PYTHONUNBUFFERED", None)
    check_window()
    check_suspension()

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
