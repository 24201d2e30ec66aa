"""The metrics in the quality model's card: error versus discard, beside simpler measures."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from curate.assessment import scenes
from curate.curation.prepare import to_size, turn_upright
from curate.ear_sets.ear_set import EarSet
from curate.ear_sets.resolving import open_set
from curate.evaluation.ear_model import EarModel
from curate.evaluation.scoring.discard import GenuinePairs, survivors
from curate.inference.models import load_aligner, load_ear_classifier, load_side_classifier
from curate.inference.quality import load_embedder
from curate.sources.labelled import photo_paths

DISCARDED_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5)
_SHARE_BY_GENDER = 0.3  # the discarded share at which the genders are compared
_EARVN_EARS_PER_SUBJECT = 20
_MEASURES = ("quality", "height", "width", "sharpness", "ear_nonear")


def quality_metrics(data: Path, out: Path) -> dict[str, Any]:
    """Return the error-versus-discard results of each set. EarVN is left out if `data` lacks it."""
    run = scenes.built(unseen_subjects(data, out), out / "builds" / "unseen", source="vggface2")
    sets = [open_set(f"vggface2={run}", split="all"), open_set(f"awe={data / 'awe'}", split="all")]
    if (data / "earvn").exists():
        sets.append(_evenly_spaced(open_set(f"earvn={data / 'earvn'}", split="all")))
    return {ears.name: _curves(ears) for ears in sets}


def unseen_subjects(data: Path, out: Path) -> Path:
    """Return a folder that holds VGGFace2's test subjects as train subjects.

    No recogniser trained on the test subjects, and every rule applies to train subjects.
    """
    whole, root = data / "vggface2-whole", out / "photos" / "unseen"
    scenes.stage(photo_paths((whole if whole.exists() else data / "vggface2") / "test"), root / "train")
    (root / "identity_meta.csv").write_bytes((data / "vggface2" / "identity_meta.csv").read_bytes())
    return root


def _evenly_spaced(ears: EarSet) -> EarSet:
    """Return a subset with a limited number of each subject's ears, evenly spaced in the order of their paths."""
    rows = []
    for own in ears.table.sort_values("path").groupby("subject").groups.values():
        rows += own[np.unique(np.linspace(0, len(own) - 1, _EARVN_EARS_PER_SUBJECT).round().astype(int))].tolist()
    return ears.subset(rows)


def _curves(ears: EarSet) -> dict[str, Any]:
    """Return one set's error-versus-discard curve for each measure, and the share of each gender that is discarded."""
    table, embeddings = _measured(ears)
    pairs = GenuinePairs.of(embeddings, table)
    whole = float(pairs.is_missed.mean())
    is_discarded = pd.Series(~survivors(table.quality.to_numpy(), _SHARE_BY_GENDER), table.index)
    return {
        "ears": len(table),
        "subjects": table.subject.nunique(),
        "fnmr": round(whole, 3),
        "shares discarded": DISCARDED_SHARES,
        "relative fnmr": {
            name: [round(fnmr / whole, 3) for fnmr in pairs.fnmr(table[name].to_numpy(), DISCARDED_SHARES)]
            for name in _MEASURES
        },
        f"quality at {_SHARE_BY_GENDER}": round(float(table.quality.quantile(_SHARE_BY_GENDER)), 3),
        f"discarded at {_SHARE_BY_GENDER}, by gender": {
            gender: f"{is_discarded[rows.index].mean():.1%} of {len(rows)} ears of {rows.subject.nunique()} subjects"
            for gender, rows in table.groupby("gender")
        },
    }


def _measured(ears: EarSet) -> tuple[pd.DataFrame, np.ndarray]:
    """Return each ear's measures, and its embedding by `shipped`, which is not the network behind `quality`."""
    recogniser, embedder, aligner = EarModel(), load_embedder(), load_aligner()
    ear_classifier, side_classifier = load_ear_classifier(), load_side_classifier()
    parts, embeddings = [], []
    for batch in ears.batches():
        aligned = turn_upright(batch.crops, batch.alignments, aligner)
        part = ears.table.loc[batch.rows, ["subject", "side", "gender"]].assign(
            quality=embedder(aligned).quality,
            height=[crop.shape[0] for crop in batch.crops],
            width=[crop.shape[1] for crop in batch.crops],
            sharpness=[_sharpness(to_size(crop, recogniser.size, recogniser.padding)) for crop in aligned],
            ear_nonear=ear_classifier(batch.with_margins()),
        )
        parts.append(part.assign(side=part.side.where(part.side.notna(), side_classifier(batch.crops)[0])))
        embeddings.append(recogniser.embed_crops(batch.crops, batch.alignments))
    return pd.concat(parts), np.concatenate(embeddings)


def _sharpness(pixels: np.ndarray) -> float:
    """Return the variance of the image's Laplacian."""
    return float(cv2.Laplacian(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.CV_32F).var())
