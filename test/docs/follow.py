"""follow.py PAGE...: does what pages of the manual tell a reader to do, in the current directory.

A listing whose first line is a comment with a file's name is saved under that name. The commands of
each `console` block are run in one shell, and must succeed and print what the block shows. There
`...` stands for any text, and line breaks count as blanks. Words after `console` relax that: with
`varies` numbers may differ, and with `fails` a command that prints something may fail.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

PATIENCE = 120  # seconds for a command
LATE_OUTPUT = 60  # seconds more for what a program in the background prints
BLOCK = re.compile(r"^```(.*?)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"(?:/\* ([\w.]+) \*/|# (Makefile))\n")
STEP = re.compile(r"^\$ ([^\n]*<<END\n.*?^END|[^\n]*)\n(.*?)(?=^\$ |\Z)", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"\b[0-9a-f]{16}\b|\d+(\.\d+)?")


def normal(text: str, varies: bool) -> str:
    text = text.replace(os.environ["HOME"], "/home/ada").replace(os.environ["PREFIX"], "/usr/local")
    return " ".join((NUMBER.sub("0", text) if varies else text).split())


def fits(shown: str, printed: str, varies: bool) -> bool:
    if re.search("Sanitizer|runtime error:", printed):
        return False
    parts = [re.escape(part.strip()) for part in normal(shown, varies).split("...")]
    return bool(re.fullmatch(".*?".join(parts), normal(printed, varies)))


class Shell:
    def __init__(self) -> None:
        self.status = Path(".status").absolute()
        with open(".output", "w") as output:
            self.bash = subprocess.Popen(["bash", "-o", "pipefail"], stdin=subprocess.PIPE,
                                         stdout=output, stderr=output, text=True,
                                         start_new_session=True)
        self.output = open(".output", errors="replace")

    def run(self, command: str) -> int:
        assert self.bash.stdin
        self.status.write_text("")
        self.bash.stdin.write(f"{{ {command}\n}} </dev/null\n"
                              f"echo $? >{shlex.quote(str(self.status))}\n")
        self.bash.stdin.flush()
        deadline = time.monotonic() + PATIENCE
        while not (status := self.status.read_text()):
            if time.monotonic() > deadline or self.bash.poll() is not None:
                sys.exit(f"failed: `{command}` does not end, after: {self.output.read()}")
            time.sleep(0.01)
        return int(status)

    def check(self, page: str, command: str, shown: str, kind: list[str]) -> None:
        status = self.run(command)
        printed = self.output.read()
        deadline = time.monotonic() + LATE_OUTPUT
        while not fits(shown, printed, "varies" in kind) or (
                status and not (shown and "fails" in kind)):
            if time.monotonic() > deadline:
                sys.exit(f"failed: in {page}, `{command}` exited {status} and printed:\n{printed}"
                         f"but the page shows:\n{shown}")
            time.sleep(0.01)
            if command.startswith("opal_top"):  # it only looks, at a job that may still be starting
                status, printed = self.run(command), ""
            printed += self.output.read()

    def close(self) -> None:
        os.killpg(self.bash.pid, signal.SIGKILL)


def follow(shell: Shell, page: str) -> None:
    steps = 0
    for language, text in BLOCK.findall(Path(page).read_text()):
        if named := FILE_NAME.match(text):
            Path(named[1] or named[2]).write_text(text)
        elif language == "c":
            sys.exit(f"failed: {page} has a listing with no name, which nothing compiles")
        elif language.startswith("console"):
            for command, shown in STEP.findall(text):
                shell.check(page, command, shown, language.split())
                steps += 1
    if not steps:
        sys.exit(f"failed: {page} has no commands")


def main() -> None:
    shell = Shell()
    try:
        for page in sys.argv[1:]:
            follow(shell, page)
    finally:
        shell.close()


if __name__ == "__main__":
    main()
