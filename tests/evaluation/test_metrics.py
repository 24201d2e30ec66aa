import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score, roc_curve

from curate.errors import InputError
from curate.evaluation import identification, metrics, pairs

tied_scores = st.lists(st.integers(-6, 6), min_size=1, max_size=250).map(lambda values: np.array(values) / 8)


def by_scikit_learn(genuine, impostor):
    truth, scores = np.repeat([1, 0], [len(genuine), len(impostor)]), np.concatenate([genuine, impostor])
    fmr, tpr, _ = roc_curve(truth, scores, drop_intermediate=False)
    along = np.arange(len(fmr))
    crossing = brentq(lambda at: np.interp(at, along, fmr + tpr - 1), 0, along[-1])
    return {
        "auc": roc_auc_score(truth, scores),
        "eer": np.interp(crossing, along, fmr),
        "fnmr_at_fmr_1": 1 - tpr[fmr <= 0.01].max(),
        "fnmr_at_fmr_0.1": 1 - tpr[fmr <= 0.001].max(),
    } | (
        {"d_prime": (genuine.mean() - impostor.mean()) / spread}
        if (spread := np.sqrt((genuine.var() + impostor.var()) / 2)) > 1e-6
        else {}
    )


@given(tied_scores, tied_scores)
def test_metrics_agree_with_scikit_learn_under_ties(genuine, impostor):
    expected, found = by_scikit_learn(genuine, impostor), metrics.of_scores(genuine, impostor)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-7)


@given(st.integers(0, 10**6), st.sampled_from([50, 400, 2**23]), st.booleans())
def test_blocks_agree_with_scoring_every_pair_by_hand(seed, block, listed):
    rng = np.random.default_rng(seed)
    count = rng.integers(4, 40)
    embeddings = rng.choice([-0.25, 0.25], (count, 16))  # unit length, with exact and often equal scores
    subjects, left = rng.integers(0, 6, count), rng.random(count) < rng.choice([0, 0.5])
    is_probe = rng.random(count) < 0.5 if listed else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(identification, "_BLOCK", block)
        results = pairs.score_pairs(embeddings, subjects, left, is_probe, resamples=3).results
    scores, mates, same_side = embeddings @ embeddings.T, subjects[:, None] == subjects, left[:, None] == left
    for protocol, allowed in zip(pairs.PROTOCOLS, (same_side, ~same_side, same_side | True), strict=True):
        figures, once = results[protocol].figures, np.triu(allowed, 1)
        genuine, impostor = scores[once & mates], scores[once & ~mates]
        expected = {"genuine": len(genuine), "impostor": len(impostor)}
        if len(genuine) and len(impostor):
            expected |= by_scikit_learn(genuine, impostor)
        ranks = []
        for probe in range(count) if is_probe is None else np.flatnonzero(is_probe):
            gallery = allowed[probe] & (np.arange(count) != probe if is_probe is None else ~is_probe)
            best = {subject: scores[probe, gallery & (subjects == subject)].max() for subject in set(subjects[gallery])}
            if subjects[probe] in best:
                ranks.append(sum(score >= best[subjects[probe]] for score in best.values()))
        if ranks:
            curve = [np.mean(np.array(ranks) <= rank) for rank in range(1, len(set(subjects)) + 1)]
            expected |= {"rank_1": curve[0], "rank_5": np.mean(np.array(ranks) <= 5), "aucmc": np.mean(curve)}
        assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_the_interval_is_as_wide_as_fresh_subjects_make_the_figure_vary():
    def figures(seed):
        rng, subjects = np.random.default_rng(seed), np.arange(240) // 6
        centres = rng.normal(size=(40, 16)) * rng.uniform(0, 1.5, (40, 1))
        embeddings = centres[subjects] + rng.normal(size=(240, 16))
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        return pairs.score_pairs(embeddings, subjects, subjects < 0, resamples=100 * (seed == 0)).results["all"].figures

    first = figures(0)
    assert first["auc_low"] < first["auc"] < first["auc_high"]
    assert first["auc_high"] - first["auc_low"] == pytest.approx(
        3.92 * np.std([figures(seed)["auc"] for seed in range(1, 40)]), rel=0.35
    )


def test_too_many_genuine_pairs_are_refused():
    with pytest.raises(InputError, match="at most"):
        pairs.check_size(np.zeros(10_000))
