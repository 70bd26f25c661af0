"""opal_top on a terminal. The arguments are the launchers of a deadlocked job and a busy one."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import sys
import termios
import time

ENTER, LEAVE = b"\033[?1049h", b"\033[?1049l"


class Session:
    """A terminal with a leader that runs opal_top as a shell would, and reports its fate."""

    def __init__(self, *arguments: str) -> None:
        self.shown = b""
        self.terminal, self.inside = pty.openpty()
        self.resize(24, 80)
        self.modes = termios.tcgetattr(self.inside)
        self.leader = os.fork()
        if self.leader == 0:
            os.close(self.terminal)
            self.lead(arguments)

    def lead(self, arguments: tuple[str, ...]) -> None:
        os.setsid()
        fcntl.ioctl(self.inside, termios.TIOCSCTTY, 0)
        for fd in 0, 1, 2:
            os.dup2(self.inside, fd)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        child = os.fork()
        if child == 0:
            os.setpgid(0, 0)
            os.tcsetpgrp(0, os.getpid())
            for number in signal.SIGINT, signal.SIGTSTP, signal.SIGTTOU:  # perhaps ignored
                signal.signal(number, signal.SIG_DFL)
            os.execvpe("opal_top", ["opal_top", *arguments], {**os.environ, "TERM": "xterm"})
        while os.WIFSTOPPED(status := os.waitpid(child, os.WUNTRACED)[1]):
            os.write(1, b"[stopped]")
            os.tcsetpgrp(0, os.getpid())
            os.read(0, 100)
            os.tcsetpgrp(0, child)
            os.kill(child, signal.SIGCONT)
        os.write(1, f"[ended {os.waitstatus_to_exitcode(status)}]".encode())
        os._exit(0)

    def resize(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def until(self, pattern: bytes, keys: bytes = b"") -> bytes:
        """Types the keys, and gives what is shown from now up to the pattern."""
        os.write(self.terminal, keys)
        deadline = time.monotonic() + 60
        while not (found := re.search(pattern, self.shown, re.DOTALL)):
            assert time.monotonic() < deadline, f"no {pattern!r} in {self.shown[-3000:]!r}"
            if select.select([self.terminal], [], [], 1)[0]:
                self.shown += os.read(self.terminal, 65536)
        taken, self.shown = self.shown[:found.end()], self.shown[found.end():]
        return taken

    def frame(self) -> list[bytes]:
        """The rows of the next whole frame."""
        text = self.until(rb"\033\[1;1H.*?\033\[m").split(b"\033[1;1H")[-1]
        return [re.sub(rb"\033\[\d*[Km]", b"", row) for row in re.split(rb"\033\[\d+;1H", text)]

    def restores(self, keys: bytes, fate: bytes) -> None:
        assert termios.tcgetattr(self.inside) != self.modes
        assert self.until(re.escape(fate), keys).split(LEAVE)[-1] in (fate, b"^Z" + fate)
        assert termios.tcgetattr(self.inside) == self.modes


def check_views(deadlocked: str, busy: str) -> None:
    live = Session(deadlocked)
    live.until(re.escape(ENTER) + b".*Deadlock: ranks 0-3.*?\033\\[m")
    rows = live.frame()
    assert len(rows) == 24 and max(map(len, rows)) <= 80, rows
    assert any(re.search(b"deadlocked .* to receive tag 7 from rank 3", row) for row in rows), rows
    live.until(b"WAITED", b"v")
    live.resize(6, 30)
    live.until(rb"\033\[7m\033\[6;1H.*?\033\[m")
    live.until(rb"^.*?\033\[m", b"\033[B")
    rows = live.frame()
    assert len(rows) == 6 and max(map(len, rows)) <= 30 and b"Deadlock" in rows[0], rows
    live.restores(b"\x1a", b"[stopped]")
    live.until(re.escape(ENTER), b"fg\n")
    live.restores(b"q", b"[ended 0]")

    live = Session(busy)
    live.until(rb"active [^\033]* [1-9]\d*/s")
    live.restores(b"\x03", b"[ended -2]")

    text = Session("--once", deadlocked).until(rb"\[ended 0\]")
    assert b"Deadlock" in text and b"\033" not in text, text


if __name__ == "__main__":
    check_views(*sys.argv[1:])
