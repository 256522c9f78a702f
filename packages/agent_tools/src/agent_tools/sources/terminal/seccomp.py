"""A filter of system calls that leaves a command no way to a Unix socket.

With the machine's network come its abstract sockets, such as the desktop's, which have no file to hide.
"""

from __future__ import annotations

import errno
import platform
import struct

from agent_core import ConfigurationError

# The kernel's number for the architecture, and its numbers for socket() and socketpair().
_MACHINES = {"x86_64": (0xC000003E, 41, 53), "aarch64": (0xC00000B7, 198, 199)}
_IO_URING_SETUP = 425  # Its rings make sockets without a system call.
_X32_CALLS = 0x40000000
_AF_UNIX, _SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE_MASK = 1, 1, 5, 0xF
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_CALL, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000


def without_unix_sockets() -> bytes:
    if platform.machine() not in _MACHINES:
        raise ConfigurationError(
            f"Sandbox(network=True) works on x86_64 and aarch64, not on {platform.machine()}. Leave the network off."
        )
    architecture, socket, socketpair = _MACHINES[platform.machine()]
    # The operation, its value, and where to go if it is true and if it is false. The default is the next line.
    program = [
        (_LOAD, _ARCHITECTURE, "", ""),
        (_IF_EQUAL, architecture, "", "fail"),
        (_LOAD, _CALL, "", ""),
        (_IF_AT_LEAST, _X32_CALLS, "fail", ""),
        (_IF_EQUAL, _IO_URING_SETUP, "fail", ""),
        (_IF_EQUAL, socketpair, "pair", ""),
        (_IF_EQUAL, socket, "", "allow"),
        (_LOAD, _FIRST_ARGUMENT, "", ""),
        (_IF_EQUAL, _AF_UNIX, "fail", "allow"),
        (_LOAD, _SECOND_ARGUMENT, "", ""),  # pair: one of datagram sockets could send to any address.
        (_AND, _SOCK_TYPE_MASK, "", ""),
        (_IF_EQUAL, _SOCK_STREAM, "allow", ""),
        (_IF_EQUAL, _SOCK_SEQPACKET, "allow", "fail"),
        (_RETURN, _FAIL | errno.EPERM, "", ""),  # fail
        (_RETURN, _ALLOW, "", ""),  # allow
    ]
    labels = {"pair": 9, "fail": 13, "allow": 14}
    compiled = b""
    for following, (operation, value, *targets) in enumerate(program, 1):
        skips = [labels.get(target, following) - following for target in targets]
        compiled += struct.pack("HBBI", operation, *skips, value)
    return compiled
