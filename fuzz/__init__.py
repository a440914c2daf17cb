"""Fuzzing that a reviewer can repeat: `hermes-gensyn fuzz`.

`generate/` turns a stream of `choices` into hostile input, starting from `corpus/`. Each of
`targets/` gives such a case to the real code, and holds what happens to its promises, with
`oracle/` as the judge of text. `campaign` shares out the time, `guided` takes the choices from
atheris, and `shrink` cuts a finding down. May import every other package; only the command
imports this one, and the directory plugin leaves it out.
"""
