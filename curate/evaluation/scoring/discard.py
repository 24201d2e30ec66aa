"""Error versus discard: how far the FNMR falls as the ears that a quality measure rates lowest are left out."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

FMR = 0.01


def survivors(measure: np.ndarray, share: float) -> np.ndarray:
    """Return which ears remain when the lowest `share` is discarded. Ties are broken at random, with a fixed seed."""
    order = np.lexsort((np.random.default_rng(0).random(len(measure)), measure))
    remains = np.ones(len(measure), bool)
    remains[order[: round(share * len(measure))]] = False
    return remains


@dataclass(frozen=True)
class GenuinePairs:
    """The genuine same-side pairs of a set, judged at the threshold that gives all its ears an FMR of 1%."""

    first: np.ndarray
    second: np.ndarray
    is_missed: np.ndarray

    @classmethod
    def of(cls, embeddings: np.ndarray, ears: pd.DataFrame) -> Self:
        """Find a set's genuine same-side pairs, and which of them are false non-matches.

        `ears` has `subject` and `side`. Every pair's score is held at once, so this is for a few thousand ears.
        """
        subjects, sides = (pd.factorize(ears[name])[0] for name in ("subject", "side"))
        first, second = np.nonzero(np.triu(sides[:, None] == sides, 1))
        scores, is_genuine = (embeddings @ embeddings.T)[first, second], subjects[first] == subjects[second]
        threshold = np.quantile(scores[~is_genuine], 1 - FMR, method="higher")
        return cls(first[is_genuine], second[is_genuine], scores[is_genuine] <= threshold)

    def after_discarding(self, measure: np.ndarray, share: float) -> np.ndarray:
        """Return `is_missed` for the pairs that remain when this share of the ears is discarded.

        The threshold stays that of the whole set.
        """
        remains = survivors(measure, share)
        return self.is_missed[remains[self.first] & remains[self.second]]

    def fnmr(self, measure: np.ndarray, shares: Iterable[float]) -> list[float]:
        """Return the FNMR after discarding each of these shares of the ears, or NaN where no pair is left."""
        outcomes = (self.after_discarding(measure, share) for share in shares)
        return [float(missed.mean()) if len(missed) else np.nan for missed in outcomes]
