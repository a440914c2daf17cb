import os

import pytest
from hermes_gensyn_delphi.sandbox.descriptors import memory_file


def test_it_reads_whole_and_cannot_be_changed_or_inherited():
    with memory_file(b"canary") as descriptor:
        assert os.read(descriptor, 99) == b"canary"
        assert not os.get_inheritable(descriptor)
        with pytest.raises(PermissionError):
            os.pwrite(descriptor, b"x", 0)
        for size in (0, 99):
            with pytest.raises(PermissionError):
                os.ftruncate(descriptor, size)
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptor)
