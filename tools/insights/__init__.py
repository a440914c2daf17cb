"""The second toolset: one call for each question that people ask about a market."""
