"""Development scripts. Not shipped."""
