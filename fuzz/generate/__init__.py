"""Generators. Each takes `Choices` and notes the techniques that it used."""
