from pathlib import Path

import pytest
import surface


@pytest.mark.parametrize("release", ["v1", "v1.1", "v2.0"])
def test_every_released_name_is_still_there(release):
    released = set((Path(__file__).parent / release / "surface.txt").read_text().splitlines())
    assert len(released) > 500
    assert sorted(released - surface.facts()) == []
