import pytest

from hardware.libraries import loops_of


@pytest.fixture(scope="session")
def loops(need):
    need("llvm-objdump-19")
    return loops_of
