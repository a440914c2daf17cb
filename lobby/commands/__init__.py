"""`/delphi`: what a person can ask of the plugin in a chat, at no cost in model turns.

`dispatch` decides who may run what. Hermes reads a command's answer like a model's reply, and would
attach a file that it names. So `dispatch` passes each answer through the sanitizer, as a whole.
"""
