"""Two regressions by maximum likelihood. Tests hold them to statsmodels, which is slow to load."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, special

DISPERSION_LIMITS = (1e-6, 1e3)
MOST_ITERATIONS = 100


@dataclass(frozen=True, eq=False)
class CountFit:
    """(term,) log rate ratios and their errors, NaN for a term that earlier ones determine."""

    coefficients: np.ndarray
    standard_errors: np.ndarray
    dispersion: float


def _coefficients(
    counts: np.ndarray, design: np.ndarray, offset: np.ndarray, dispersion: float
) -> np.ndarray:
    """Maximise the likelihood at one dispersion, by Fisher scoring."""
    coefficients = np.linalg.lstsq(design, np.log(counts + 0.5) - offset)[0]
    for _ in range(MOST_ITERATIONS):
        mean = np.exp(design @ coefficients + offset)
        root = np.sqrt(mean / (1 + dispersion * mean))
        step = np.linalg.lstsq(design * root[:, None], root * (counts / mean - 1))[0]
        coefficients += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-9:
            break
    return coefficients


def negative_binomial(counts: np.ndarray, design: np.ndarray, exposure: np.ndarray) -> CountFit:
    """Fit ``E[count] = exposure * exp(design @ b)``, with variance ``m + dispersion * m²`` (NB2).

    The errors are from the expected information, as in R's `MASS::glm.nb`.

    Parameters
    ----------
    counts, exposure : (patient,) arrays
    design : (patient, term) array
    """
    scaled = design / np.maximum(np.linalg.norm(design, axis=0), 1e-12)
    independent = np.abs(np.diag(linalg.qr(scaled, mode="r")[0])) > 1e-8
    terms, offset = design[:, independent], np.log(exposure)

    def deviance(log_dispersion: float) -> float:
        size = np.exp(-log_dispersion)
        mean = np.exp(terms @ _coefficients(counts, terms, offset, 1 / size) + offset)
        constant = special.gammaln(counts + size) - special.gammaln(size)
        kernel = counts * np.log(mean / (mean + size)) - size * np.log1p(mean / size)
        return -(constant + kernel).sum()

    best = optimize.minimize_scalar(deviance, bounds=np.log(DISPERSION_LIMITS))
    dispersion, (coefficients, errors) = np.exp(best.x), np.full((2, design.shape[1]), np.nan)
    coefficients[independent] = _coefficients(counts, terms, offset, dispersion)
    mean = np.exp(terms @ coefficients[independent] + offset)
    information = (terms.T * (mean / (1 + dispersion * mean))) @ terms
    errors[independent] = np.sqrt(np.diag(np.linalg.pinv(information, hermitian=True)))
    return CountFit(coefficients, errors, float(dispersion))


def proportional_hazards(
    years: np.ndarray, happened: np.ndarray, covariate: np.ndarray, stratum: np.ndarray
) -> tuple[float, float]:
    """Return Cox's log hazard ratio for one covariate and its error, with Breslow's rule for ties.

    Both are NaN where the ratio is not finite, as when one group has no event.

    Parameters
    ----------
    years, happened, covariate, stratum : (patient,) arrays
        `years` is the time of the event if it `happened`, and else of censoring.
    """
    at_risk = (years >= years[happened, None]) & (stratum == stratum[happened, None])
    coefficient = 0.0
    for _ in range(MOST_ITERATIONS):
        weights = at_risk * np.exp(coefficient * covariate)
        weights /= weights.sum(axis=1, keepdims=True)
        expected = weights @ covariate
        information = (weights @ covariate**2 - expected**2).sum()
        if information < 1e-6:
            break
        step = (covariate[happened] - expected).sum() / information
        coefficient += np.clip(step, -1, 1)
        if abs(step) < 1e-9:
            return coefficient, information**-0.5
    return np.nan, np.nan
