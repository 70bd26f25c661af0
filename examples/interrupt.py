#!/usr/bin/env python3
"""Let Ctrl-C end a blocking call from Python.

usage: interrupt.py [LIBRARY]   the path of libopal.so.0, if the dynamic linker does not find it

Python runs a signal's handler only once the call has returned. But it writes to its wake-up
descriptor at once, and a thread that reads that can interrupt the worker.
"""
import ctypes
import os
import signal
import sys
import threading
from ctypes import byref, c_int, c_size_t, c_void_p

ANY = -1


class Envelope(ctypes.Structure):
    _fields_ = [("peer", c_int), ("tag", c_int), ("channel", c_int), ("padding", c_int)]


def interrupt_on_signals(opal: ctypes.CDLL, worker: c_void_p) -> None:
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)

    def watch() -> None:
        while os.read(reading, 1):
            opal.opal_worker_interrupt(worker)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    opal = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else "libopal.so.0")
    opal.opal_last_error.restype = ctypes.c_char_p
    context, worker = c_void_p(), c_void_p()
    if opal.opal_context_create(None, byref(context)) or opal.opal_worker_create(
        context, None, byref(worker)
    ):
        sys.exit(opal.opal_last_error().decode())
    interrupt_on_signals(opal, worker)
    try:
        print("waiting for a message; press Ctrl-C", flush=True)
        opal.opal_recv(worker, Envelope(ANY, ANY), None, c_size_t(0), None)
    except KeyboardInterrupt:
        print(opal.opal_last_error().decode())
        opal.opal_worker_resume(worker)  # calls can wait again


if __name__ == "__main__":
    main()
