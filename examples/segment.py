#!/usr/bin/env python3
"""Use libopal from Python: make a shared memory segment, and read it through a second mapping.

usage: segment.py [LIBRARY]     the path of libopal.so.0, if the dynamic linker does not find it
"""
import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

OUT = POINTER(c_void_p)
STATUS = c_int
SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "opal_last_error": (c_char_p, []),
    "opal_context_create": (STATUS, [c_void_p, OUT]),
    "opal_context_destroy": (None, [c_void_p]),
    "opal_segment_create": (STATUS, [c_void_p, c_char_p, c_size_t, OUT]),
    "opal_segment_attach": (STATUS, [c_void_p, c_void_p, c_uint, OUT]),
    "opal_segment_describe": (c_void_p, [c_void_p]),
    "opal_segment_address": (c_void_p, [c_void_p]),
    "opal_segment_component": (c_char_p, [c_void_p]),
    "opal_segment_unlink": (STATUS, [c_void_p]),
    "opal_segment_detach": (None, [c_void_p]),
}


class OpalError(Exception):
    """A failed call, with libopal's sentence about it."""


def load(path: str) -> ctypes.CDLL:
    """Load libopal, so that each call that returns a status raises OpalError when it fails."""
    opal = ctypes.CDLL(path, mode=ctypes.RTLD_LOCAL)

    def check(status: int) -> None:
        if status != 0:
            raise OpalError(opal.opal_last_error().decode(errors="replace"))

    for name, (result, arguments) in SIGNATURES.items():
        function = getattr(opal, name)
        function.restype = check if result is STATUS else result
        function.argtypes = arguments
    return opal


def greet(opal: ctypes.CDLL) -> str:
    context, mine, other = c_void_p(), c_void_p(), c_void_p()
    try:
        opal.opal_context_create(None, byref(context))
        opal.opal_segment_create(context, None, 4096, byref(mine))
        ctypes.memmove(opal.opal_segment_address(mine), b"hello", 5)
        opal.opal_segment_attach(context, opal.opal_segment_describe(mine), 0, byref(other))
        opal.opal_segment_unlink(mine)
        text = ctypes.string_at(opal.opal_segment_address(other))
        return f"{text.decode()} through {opal.opal_segment_component(other).decode()}"
    finally:
        opal.opal_segment_detach(other)
        opal.opal_segment_detach(mine)
        opal.opal_context_destroy(context)


if __name__ == "__main__":
    try:
        print(greet(load(sys.argv[1] if len(sys.argv) > 1 else "libopal.so.0")))
    except OpalError as error:
        sys.exit(f"segment.py: {error}")
