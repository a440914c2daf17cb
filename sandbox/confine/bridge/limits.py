"""How much a bridge's process may use. As for the worker, the watch acts before the kernel does."""

import resource

from ..process import MIB, KernelLimits

MEMORY = 512 * MIB
CPU_SECONDS = 120.0
THREADS = 64
LIFE_SECONDS = 3600.0

SCRATCH_BYTES = 64 * MIB
SCRATCH_FILES = 4096  # Even an empty one takes memory of the kernel's.

CONNECTIONS = 32  # at once
# New sockets and name look-ups are work for the host. Past this pace, the program waits.
EVENTS_PER_SECOND = 500

KERNEL: KernelLimits = {
    # Thread stacks count, and Node 24 reserves more than 512 MiB for compiled code as it starts.
    resource.RLIMIT_DATA: ("-d", 1024, 1536 * MIB),
    # Bounds the page tables, which no other limit counts. A WebAssembly memory reserves 10 GiB.
    resource.RLIMIT_AS: ("-v", 1024, 128 * 1024 * MIB),
    resource.RLIMIT_STACK: ("-s", 1024, 8 * MIB),
    resource.RLIMIT_CPU: ("-t", 1, 150),
    # For bubblewrap to write the certificate. The program itself can open no file for writing.
    resource.RLIMIT_FSIZE: ("-f", 512, 64 * 1024),
    resource.RLIMIT_CORE: ("-c", 1, 0),
    resource.RLIMIT_NOFILE: ("-n", 1, 512),
}
KERNEL_WITH_SCRATCH: KernelLimits = {**KERNEL, resource.RLIMIT_FSIZE: ("-f", 512, SCRATCH_BYTES)}


def watched() -> tuple[int, float, int]:
    return MEMORY, CPU_SECONDS, THREADS
