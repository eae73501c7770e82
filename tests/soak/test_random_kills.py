"""Fifty kills in all, at random moments of every algorithm's start, steps and saves."""

import pytest

from tests.support.resumes import VARIANTS, assert_survives_kills

pytestmark = pytest.mark.soak


@pytest.mark.parametrize(("seed", "variant"), list(enumerate(VARIANTS)))
def test_a_job_killed_five_times_ends_as_the_unbroken_one(launch, tmp_path, tiny_llama, seed, variant):
    assert_survives_kills(launch, tmp_path, tiny_llama, variant, ["save", "start", "step", "save", "step"], seed)
