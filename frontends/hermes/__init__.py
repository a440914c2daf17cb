"""The Hermes plugin: registration, caller identity, per-profile settings and the skills.

May import anything of ours, lazily. Only `host` imports Hermes.
"""
