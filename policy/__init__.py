"""Decisions only: who may call, what a call may reach, what is a secret, and which text may pass.

`file` reads the operator's policy, `decide` applies it to a caller, and `denials` lists every
refusal. `text` is the sanitizer. Nothing here opens a socket or starts a process.
"""
