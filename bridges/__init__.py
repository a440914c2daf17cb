"""Bridges: other people's programs, run confined, and their tools offered through the gate.

`calls` is the path of a call, `session` is one process, and `traffic` is its only network. A
program is assumed to be hostile: it never holds a secret, a model sees only what `pins` recorded of
its tools, and no two callers share a process.
"""
