import numpy as np
import pytest

from bids_msresponse.stats.covariance import whitener


@pytest.mark.parametrize("holds_effect", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_fewer_rows_than_measures_whiten_as_they_do_among_empty_rows(seed, holds_effect):
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((20, 50)) * rng.uniform(0.1, 9, 50) + rng.standard_normal((20, 1))
    noise[:, 7], noise[3] = 0, noise[4]
    np.testing.assert_allclose(
        whitener(noise, 19, holds_effect),
        whitener(np.pad(noise, ((0, 40), (0, 0))), 19, holds_effect),
        atol=1e-8,
    )


def test_plenty_of_rows_become_white():
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((20_000, 4)) @ (np.eye(4) + rng.uniform(0, 0.6, (4, 4)))
    np.testing.assert_allclose(np.cov((noise @ whitener(noise, 20_000)).T), np.eye(4), atol=0.03)
