"""The one reader and editor of a Hermes home: its config.yaml, its .env and its profiles.

Each file is parsed as Hermes parses it, and one that cannot be is an error that names the line.
Hermes is never imported, since it may be absent, and writes to its home when it is.
"""
