"""A mock of `flux run -n SIZE` on one machine: the PMI-1 server of Flux's job shell.

Its replies are those of flux-core's simple_server.c. As there, the name of the key-value space is
not ASCII, the mapping may be missing, a finalize leaves the socket open, and a request that does
not follow RFC 13 ends the job. The exit status is the highest of the ranks'.
"""

import argparse
import os
import selectors
import socket
import subprocess
import sys

SPACE = "\u01922Zb6Wd3"


class Server:
    def __init__(self, size: int, value_most: int, mapping: bool) -> None:
        self.size = size
        self.value_most = value_most
        self.values = {"PMI_process_mapping": f"(vector,(0,1,{size}))"} if mapping else {}
        self.waiting: list[socket.socket] = []

    def reply(self, line: str) -> str:
        fields = dict(field.split("=", 1) for field in line.split())
        if fields.get("kvsname", SPACE) != SPACE or len(fields.get("key", "")) >= 64:
            raise ValueError(line)
        match fields["cmd"]:
            case "init" if fields["pmi_version"] == "1":
                return "response_to_init rc=0 pmi_version=1 pmi_subversion=1"
            case "get_maxes":
                return f"maxes rc=0 kvsname_max=64 keylen_max=64 vallen_max={self.value_most}"
            case "get_my_kvsname":
                return f"my_kvsname rc=0 kvsname={SPACE}"
            case "put" if len(fields["value"]) >= self.value_most:
                return "put_result rc=7"
            case "put":
                self.values[fields["key"]] = fields["value"]
                return "put_result rc=0"
            case "get" if fields["key"] in self.values:
                return f"get_result rc=0 value={self.values[fields['key']]}"
            case "get":
                return "get_result rc=4"
            case "finalize":
                return "finalize_ack rc=0"
        raise ValueError(line)

    def serve(self, rank: socket.socket, line: str) -> None:
        if line != "cmd=barrier_in":
            rank.sendall(f"cmd={self.reply(line)}\n".encode())
            return
        self.waiting.append(rank)
        if len(self.waiting) == self.size:
            for each in self.waiting:
                each.sendall(b"cmd=barrier_out rc=0\n")
            self.waiting.clear()


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--no-mapping", action="store_true")
    parser.add_argument("--value-most", type=int, default=1024)
    parser.add_argument("size", type=int)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    server = Server(options.size, options.value_most, not options.no_mapping)

    selector = selectors.DefaultSelector()
    ranks = []
    for rank in range(options.size):
        ours, theirs = socket.socketpair()
        with theirs:
            place = {"PMI_FD": theirs.fileno(), "PMI_RANK": rank, "PMI_SIZE": options.size}
            environment = os.environ | {name: str(value) for name, value in place.items()}
            ranks.append(
                subprocess.Popen(options.command, env=environment, pass_fds=[theirs.fileno()])
            )
        selector.register(ours, selectors.EVENT_READ, (ours, ours.makefile(encoding="utf-8")))

    try:
        while selector.get_map():
            for key, _ in selector.select():
                ours, lines = key.data
                if line := lines.readline():
                    server.serve(ours, line.rstrip("\n"))
                else:
                    selector.unregister(ours)
    except ValueError as request:
        print(f"PMI-1 wire protocol error: {request}", file=sys.stderr)
        for process in ranks:
            process.kill()
        return 1
    return max(abs(process.wait()) for process in ranks)


if __name__ == "__main__":
    sys.exit(main())
