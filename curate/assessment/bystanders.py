"""LFW's ears near a photo's edge, where bystanders are: sheets of them in their photos, for someone to look at."""

from pathlib import Path
from typing import Any

from curate.assessment import scenes
from curate.curation.columns import BOX
from curate.runs.run import EARS, IMAGES, Run

_OUTER = 0.2  # of the photo's width or height
_LOOKED_AT, _PER_SHEET = 300, 60


def bystander_figures(run: Run, root: Path, out: Path) -> dict[str, Any]:
    ears = run.frame(EARS, ["photo", "kept", "reason", *BOX])
    ears = ears.join(run.frame(IMAGES, ["path", "width", "height"]), on="photo")
    across, down = (ears.x + ears.x2) / (2 * ears.width), (ears.y + ears.y2) / (2 * ears.height)
    outer = ears[~(across.between(_OUTER, 1 - _OUTER) & down.between(_OUTER, 1 - _OUTER))]
    for name, chosen in (("kept", outer[outer.kept]), ("dropped", outer[outer.reason == "owner"])):
        tiles = scenes.boxed(root, chosen.sample(min(_LOOKED_AT, len(chosen)), random_state=0))
        for start in range(0, len(tiles), _PER_SHEET):
            sheet = scenes.sheet(tiles[start : start + _PER_SHEET], columns=10, cell=(170, 156))
            scenes.save(sheet, out / f"outer-{name}-{start // _PER_SHEET + 1}.png")
    return {
        "photos": run.funnel["photos"],
        "kept": run.funnel["kept"],
        "kept in the outer fifth": int(outer.kept.sum()),
        "dropped there as someone else's": int((outer.reason == "owner").sum()),
    }
