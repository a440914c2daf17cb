"""The one reader of a Hermes home: its files, a profile's settings, and whom its agent admits.

`edit` and `writing` change those files. Hermes may be absent, and writes to its home when it is
imported, so it is asked only when we run inside it.
"""
