"""Watches and the daily digest: the two things that the lobby writes unasked, with no model.

`rules` says what is news to a watch, and `store` keeps the watches and what is yet to be sent.
`watcher` adds and removes them, as `access` allows, and reads their markets through `reading`.
`wording` and `digest` write the texts, and `sender` delivers them.
"""

FILE_NAME = "watches.db"
