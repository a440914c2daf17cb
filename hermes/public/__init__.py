"""`public`: opens the lobby on a platform, and closes Hermes's own agent to all but the owners.

`plan` works out each file's new text and writes nothing.
"""
