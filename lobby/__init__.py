"""The lobby: our own small agent, which answers everyone but an owner.

It is given a message, a model and a way to reply, and it knows no Hermes. A request to the model
holds the public prompt, that person's history in that chat, and their role's tools. Nothing of the
owner's is in reach, because nothing else is ever passed in.

`lobby` admits a message and `scheduler` gives it a thread. Then `commands` answers it with no
model, or `turn` runs the loop, with `history` and `toolbox`.
"""
