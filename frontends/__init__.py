"""The command line, with its tables, and the MCP server.

They decide nothing: each call goes through the gate. Whatever a stranger wrote is printed as inert
text.
"""
