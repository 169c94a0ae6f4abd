import re

import pytest

from tests import fuzz
from tests.support import skip_without, sweep_size


@pytest.mark.sweep
def test_mutated_records_never_crash_the_kernel_and_it_agrees_with_the_reference(capfd):
    if not fuzz.sanitizer_runtime():
        skip_without("sanitizer", "there is no gcc with AddressSanitizer")
    rounds = sweep_size(1000, 5000)
    assert fuzz.main(rounds) == 0
    parsed, refused = re.search(r"(\d+) parsed and (\d+) refused", capfd.readouterr().out).groups()
    assert min(int(parsed), int(refused)) > rounds * 0.35
