"""Limits what a conversation in Hermes's agent can do once it has read a stranger's words.

No filter finds every instruction, so this assumes that the model obeys what it reads.

- `sources` and `quotes` tell when a conversation has read such words.
- `marks` remembers that for each of the `conversations`, and `trust` lets an owner lift the mark.
- `rules` decides each tool call, and `outgoing` makes what is sent inert.
- `hooks` connects them to Hermes. Loading it imports no library, and neither does a tool call in a
  conversation that has no mark.
"""
