"""Decisions only: who may call, what a call may reach, and which text may pass. Internal.

Imports nothing else of ours, opens no socket and starts no process.
"""
