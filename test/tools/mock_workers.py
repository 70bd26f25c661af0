"""opal_top against sockets that only pretend to be workers."""

import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
import time
from typing import Callable, Optional, Sequence

from top_terminal import Session

NOBODY = 65534
VERSION, HEAD = 2, "4I2iIiQq3Q3PQ2I"
Counter = tuple[int, bytes, bytes]  # its value, kind and name
Answer = Callable[[socket.socket], object]


def address(rank: int, name: bytes, process: int = os.getpid()) -> bytes:
    return b"\0libopal-top-%d-%d-%d-%016x-%s" % (os.getuid(), process, rank, rank + 1, name)


def listen(where: bytes, answer: Optional[Answer] = None, queue: int = 8) -> socket.socket:
    """With no answer it is a worker that computes."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(where)
    listener.listen(queue)
    if answer:
        threading.Thread(target=serve, args=(listener, answer), daemon=True).start()
    return listener


def serve(listener: socket.socket, answer: Answer) -> None:
    try:
        while True:
            with listener.accept()[0] as asker:
                answer(asker)
    except OSError:
        pass  # it was shut down


def end(*listeners: socket.socket) -> None:
    for listener in listeners:
        listener.shutdown(socket.SHUT_RDWR)
        listener.close()


def idle_reply(rank: int, version: int = VERSION, context: int = 1,
               counters: Sequence[Counter] = (), unlisted: int = 0) -> bytes:
    head = struct.pack(HEAD, version, 0, 0, 0, rank, 0, 0, 0, rank + 1, 10**10, *[0] * 6,
                       context, len(counters), len(counters) + unlisted)
    return head + b"".join(struct.pack("q8s80s", *counter) for counter in counters)


def waiting_reply(rank: int) -> bytes:
    """A call has long been waiting for a message from the worker itself."""
    head = struct.pack(HEAD, VERSION, 1, 0, 0, rank, 0, 0, 1, rank + 1, 10**10, 1, *[0] * 8)
    return head + struct.pack("3i4x3i?Qq2Q", rank, 7, 0, 1, 0, 0, True, 0, 10**10, 0, 0)


def says(reply: bytes) -> Answer:
    return lambda asker: asker.send(reply)


def top(*options: str, descriptors: int = 256) -> bytes:
    command = f"ulimit -n {descriptors} && exec opal_top {' '.join(options)} {os.getpid()}"
    return subprocess.run(["sh", "-c", command], check=True, stdout=subprocess.PIPE).stdout


def states(descriptors: int = 256) -> dict[int, str]:
    text = top("--parsable", descriptors=descriptors).decode()
    found = re.findall(r"worker:\d+:id:(\d+)\n.*?:state:(\S+)", text, re.DOTALL)
    return {int(rank): state for rank, state in found}


def fill_queue(where: bytes) -> None:
    for _ in range(20):
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as asker:
            asker.connect_ex(where)


def queued(listener: socket.socket) -> int:
    listener.setblocking(False)
    for count in range(100):
        try:
            listener.accept()[0].close()
        except BlockingIOError:
            break
    return count


def as_nobody(work: Callable[[], object]) -> int:
    child = os.fork()
    if child == 0:
        os.setuid(NOBODY)
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child


def check_bad_replies(job: bytes) -> None:
    def never_closes(asker: socket.socket) -> None:
        asker.send(idle_reply(4)[:20])
        asker.recv(1)

    answers: list[Optional[Answer]] = [
        says(idle_reply(0)), says(idle_reply(1, version=1)), says(idle_reply(2)[:-1]),
        says(idle_reply(3) + bytes(150000)), never_closes, says(b""), None, None,
        lambda _: end(listeners.pop())]
    listeners = [listen(address(rank, job), answer) for rank, answer in enumerate(answers)]
    fill_queue(address(7, job))
    with socket.socket(socket.AF_UNIX) as orphan:  # as a forked child would hold it
        orphan.bind(address(9, job))
        subprocess.run([sys.executable, "-c", "import socket; socket.socket(fileno=0).listen()"],
                       stdin=orphan.fileno(), check=True)
        found = states()
    assert found == {0: "idle", 1: "other-release", **dict.fromkeys(range(2, 6), "unreadable"),
                     6: "computing", 7: "computing"}, found
    end(*listeners)


def check_second_answer(job: bytes) -> None:
    """Rank 1 only seemed to wait, since it had not yet looked at its messages."""
    replies = [waiting_reply(1)]

    def once(asker: socket.socket) -> object:
        return asker.send(replies.pop()) if replies else asker.recv(1)

    listeners = [listen(address(0, job), says(waiting_reply(0))), listen(address(1, job), once)]
    found = states()
    assert found == {0: "deadlocked", 1: "elsewhere"}, found
    end(*listeners)


def check_hostile_text(with_json: bool) -> None:
    with open("/proc/self/comm", "wb") as command:
        command.write(b"a\033[2J\n:\"\xff")
    reply = idle_reply(0, counters=[(-1, b"\033" * 8, b"\033[5m\n:\"" + b"\xff" * 73)])
    listener = listen(address(0, b"\033]0;x\a\xc2\x9b:\"\\%d" % os.getpid()), says(reply))
    for style in ["--once", "--parsable"] + ["--json"] * with_json:
        text = top(style)
        assert b"x1b]0;x" in text and b"x1b[2J" in text and b"x1b[5m" in text, text
        assert re.fullmatch(rb"[ -~\n]*", text), text
        assert style != "--json" or json.loads(text)["job"][0]["worker"][0]["state"] == "idle"
    end(listener)


def check_counters(job: bytes) -> None:
    """Ranks 0 and 2 share a context. Rank 3's reply has too many counters."""
    def growing(asker: socket.socket) -> None:
        counters = [(time.monotonic_ns() // 10**6, b"events", b"a_ticks"), (-3, b"level", b"a_now")]
        asker.send(idle_reply(1, context=8, counters=counters, unlisted=5))

    shared = [(3 << 20, b"bytes", b"b_read"), (2500000, b"time", b"b_busy")]
    answers = [says(idle_reply(0, context=7, counters=shared)), growing,
               says(idle_reply(2, context=7, counters=shared)),
               says(idle_reply(3, context=9, counters=shared * 257))]
    listeners = [listen(address(rank, job), answer) for rank, answer in enumerate(answers)]
    text = top("--once")
    assert re.search(rb"workers 0, 2\n.*\n +b_read +3(\.0)? MiB\n +b_busy +2.500ms\n", text), text
    assert re.search(rb"worker 1\n.*\n.*\n +a_now +-3\n +and 5 more\n", text), text
    assert text.count(b"Counters of") == 2 and b"unreadable" in text, text
    lines = top("--parsable").splitlines()
    for line in (b"job:0:worker:2:context:%016x" % 7, b"context:0:id:%016x" % 7,
                 b"context:0:counter:0:name:b_read", b"context:0:counter:0:kind:bytes",
                 b"context:0:counter:0:value:3145728", b"context:1:counter_count:7"):
        assert line in lines, lines

    live = Session(str(os.getpid()))
    live.until(rb"\[1;1HCounters of .*? a_ticks +\d+ +(9\d\d|10\d\d)/s\033.*? a_now +-3\033", b"c")
    live.until(rb"\[ended 0\]", b"q")
    end(*listeners)


def check_few_descriptors(job: bytes) -> None:
    listeners = [listen(address(rank, job), None if rank % 3 else says(idle_reply(rank)))
                 for rank in range(90)]
    for _ in range(5):  # a mock that is kept from its core may miss its turn
        found = states(descriptors=12)
        if found == {rank: "computing" if rank % 3 else "idle" for rank in range(90)}:
            return end(*listeners)
    sys.exit(f"failed: {found}")


def check_live_view(job: bytes) -> None:
    listener = listen(address(0, job))
    live = Session(str(os.getpid()))
    for _ in range(3):
        live.until(b"computing.*?\033\\[m")
    live.until(rb"\[ended 0\]", b"q")
    assert queued(listener) == 1
    end(listener)


def check_other_user(job: bytes, real: str) -> None:
    """Another user's sockets claim to be ours, and that user asks a real worker of ours."""
    places = [address(1, job), address(2, job)]

    def pretend() -> None:
        kept = listen(places[0], says(idle_reply(1))), listen(places[1])
        fill_queue(places[1])
        there.send(b"ready")
        there.recv(len(kept))

    def ask() -> None:
        with socket.socket(socket.AF_UNIX) as asker:
            asker.connect(b"\0" + name)
            assert (asker.recv(100) != b"") == (os.getuid() == 0)

    here, there = socket.socketpair()
    child = as_nobody(pretend)
    here.recv(100)
    listener = listen(address(0, job), says(idle_reply(0)))
    found = states()
    here.send(b"!")
    assert os.waitpid(child, 0)[1] == 0 and found == {0: "idle"}, found
    end(listener)

    with open("/proc/net/unix", "rb") as table:
        name = re.findall(rb"@(libopal-top-0-%s-\S*)" % real.encode(), table.read())[0]
    ask()
    assert os.waitpid(as_nobody(ask), 0)[1] == 0


def main() -> None:
    job = b"mock.%d.%d" % (os.getpid(), time.time_ns())
    checks: dict[str, Callable[[], None]] = {
        "replies": lambda: check_bad_replies(job),
        "second": lambda: check_second_answer(job),
        "text": lambda: check_hostile_text(sys.argv[2] == "json"),
        "counters": lambda: check_counters(job),
        "descriptors": lambda: check_few_descriptors(job),
        "live": lambda: check_live_view(job),
        "user": lambda: check_other_user(job, sys.argv[2])}
    checks[sys.argv[1]]()


main()
