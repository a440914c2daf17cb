"""The ways in: `Delphi` for Python, the Hermes plugin, the command line, `doctor` and MCP.

May import every other package. Internal, but for `Delphi`, which the root exports.
"""
