"""Mechanisms that have no subject of their own. Each exists once, here.

They are: writing a file, versioned JSON and SQLite files, decoding a user's text, strict JSON,
locks that survive a fork, a bounded map, and saying a thing once. Nothing here knows a market, a
policy or Hermes, and it imports nothing else of ours.
"""
