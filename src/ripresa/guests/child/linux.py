"""The Linux system calls with which a guest confines itself.

The seccomp filter is assembled here, so only the C library is needed, and not libseccomp.
"""

import ctypes
import errno
import mmap
import os
import struct
import sys

_PR_SET_PDEATHSIG = 1
_PR_SET_SECCOMP = 22
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2

# For each processor, this gives its AUDIT_ARCH value and its column in the table below.
PROCESSORS = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}

# None of these calls affects anything outside the process, except through a descriptor that is
# already open.
ALLOWED_CALLS = {
    "read": (0, 63),
    "write": (1, 64),
    "mmap": (9, 222),
    "munmap": (11, 215),
    "mremap": (25, 216),
    "mprotect": (10, 226),
    "brk": (12, 214),
    "futex": (202, 98),
    "getrandom": (318, 278),
    "clock_gettime": (228, 113),
    "clock_getres": (229, 114),
    "gettimeofday": (96, 169),
    "getpid": (39, 172),
    "gettid": (186, 178),
    "sched_yield": (24, 124),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "restart_syscall": (219, 128),
    "exit": (60, 93),
    "exit_group": (231, 94),
}

# An instruction of classic BPF is an opcode, how far to jump if true and if false, and an operand.
_INSTRUCTION = struct.Struct("=HBBI")
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_CALL_OFFSET, _ARCH_OFFSET = 0, 4
_KILL, _REFUSE, _ALLOW = 0x8000_0000, 0x0005_0000 | errno.EPERM, 0x7FFF_0000

_libc = ctypes.CDLL(None, use_errno=True)


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def signal_at_parent_death(signal: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal)


def address_space_bytes() -> int:
    with open("/proc/self/statm", "rb") as statm:
        return int(statm.read().split()[0]) * mmap.PAGESIZE


def install_seccomp() -> None:
    processor = os.uname().machine
    if processor not in PROCESSORS or sys.maxsize < 1 << 32:
        raise OSError(f"the sandbox needs a 64-bit Python on {' or '.join(PROCESSORS)}")
    code = _seccomp_filter(*PROCESSORS[processor])
    program = _Program(len(code) // _INSTRUCTION.size, code)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))


def _seccomp_filter(arch: int, column: int) -> bytes:
    calls = [numbers[column] for numbers in ALLOWED_CALLS.values()]
    instructions = [
        (_LOAD, 0, 0, _ARCH_OFFSET),
        (_IF_EQUAL, 1, 0, arch),
        (_RETURN, 0, 0, _KILL),  # In another architecture, the same numbers mean other calls.
        (_LOAD, 0, 0, _CALL_OFFSET),
        # An x32 call has the architecture of x86_64, but bit 30 of its number is set, so it matches
        # none of these and is refused.
        *((_IF_EQUAL, len(calls) - index, 0, call) for index, call in enumerate(calls)),
        (_RETURN, 0, 0, _REFUSE),
        (_RETURN, 0, 0, _ALLOW),
    ]
    return b"".join(_INSTRUCTION.pack(*instruction) for instruction in instructions)


def _prctl(option: int, first: int, second: int = 0) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))):
        code = ctypes.get_errno()
        raise OSError(code, f"prctl {option}: {os.strerror(code)}")
