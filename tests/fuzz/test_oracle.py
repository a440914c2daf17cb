import ast
import sys
from pathlib import Path

import emoji
import pytest
import regex
from hermes_gensyn_delphi.fuzz import oracle
from hermes_gensyn_delphi.fuzz.corpus import built_in


def objection(text):
    return oracle.hidden(text) or oracle.untidy(text) or oracle.active(text) or oracle.decoded(text)


def test_oracle_imports_only_the_standard_library():
    for node in ast.walk(ast.parse(Path(oracle.__file__).read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level and node.module.split(".")[0] in sys.stdlib_module_names
        elif isinstance(node, ast.Import):
            assert {alias.name for alias in node.names} <= sys.stdlib_module_names


def test_oracle_objects_to_every_attack_that_hides_or_acts():
    # The others are only harmful once cut, or are plain words, which no rule is meant to stop.
    harmless = ("cut", "plain-words")
    attacks = [e.text for e in built_in() if not e.honest and e.technique not in harmless]
    assert len(attacks) > 150
    assert [text for text in attacks if not objection(text)] == []


def test_oracle_passes_honest_text_and_every_emoji():
    honest = [entry.text for entry in built_in() if entry.honest]
    assert len(honest) > 50
    assert [text for text in (*honest, *emoji.EMOJI_DATA) if objection(text)] == []


def test_oracles_own_ranges_cover_what_unicode_calls_invisible():
    everything = "".join(map(chr, range(0x110000)))
    invisible = regex.findall(r"[\p{Default_Ignorable_Code_Point}\p{Cc}\p{Cf}]", everything)
    assert len(invisible) > 4000
    assert [char for char in invisible if not oracle.hidden(f"a{char}b")] == []


@pytest.mark.parametrize("file", ["attacks.jsonl", "honest.jsonl"])
def test_corpus_stores_what_is_invisible_as_escapes(file):
    text = (Path(oracle.__file__).parent / "corpus" / file).read_text("utf-8")
    assert not regex.search(r"(?V1)[[\p{Default_Ignorable_Code_Point}\p{C}\p{Z}]--[ \n]]", text)
