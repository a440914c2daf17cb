"""Mechanisms that have no subject of their own. Each exists once, here.

Nothing in this package knows a market, a policy or Hermes, and it imports nothing else of ours.
"""
