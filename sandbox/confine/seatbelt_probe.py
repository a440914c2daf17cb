"""On macOS: enter the worker's profile, and print whether the host's environment is in reach.

    python -I -S seatbelt_probe.py HOST_PID PROFILE (NAME VALUE)...

JavaScript cannot call sysctl, but native code in a broken Node could, so this probe is not in Node.
"""

import ctypes
import os
import sys

_CTL_KERN, _KERN_PROCARGS2 = 1, 49


def main(host: str, profile: str, *parameters: str) -> str:
    system = ctypes.CDLL("/usr/lib/libSystem.B.dylib")
    name = (ctypes.c_int * 3)(_CTL_KERN, _KERN_PROCARGS2, int(host))
    buffer = ctypes.create_string_buffer(1 << 20)

    def readable() -> bool:
        size = ctypes.c_size_t(len(buffer))
        return not system.sysctl(name, 3, buffer, ctypes.byref(size), None, ctypes.c_size_t(0))

    if not readable():
        sys.exit("the probe fails outside the sandbox too, so it would prove nothing")
    pairs = (ctypes.c_char_p * (len(parameters) + 1))(*map(os.fsencode, parameters))
    error = ctypes.c_char_p()
    flags = ctypes.c_uint64(0)
    if system.sandbox_init_with_parameters(profile.encode(), flags, pairs, ctypes.byref(error)):
        sys.exit(f"the profile was refused: {error.value!r}")
    return "open" if readable() else "blocked"


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
