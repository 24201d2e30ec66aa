"""Every metric in the model cards. Whatever involves the detector goes through a real build."""

import json
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from curate.assessment import scenes
from curate.assessment.bystanders import bystander_metrics
from curate.assessment.identity_checks import identity_metrics, same_person_metrics
from curate.assessment.quality_checks import quality_metrics
from curate.assessment.scales import scale_metrics
from curate.assessment.settings import USUAL_PARTS, AssessSettings
from curate.assessment.shares import share
from curate.curation import masks
from curate.curation.columns import BOX
from curate.curation.geometry import cut, overlaps
from curate.ear_sets.resolving import open_set
from curate.evaluation.scoring.alignment import alignment_errors
from curate.evaluation.scoring.detection import average_precision
from curate.files import outputs
from curate.files.pixels import as_pixels
from curate.files.spreadsheet import read_sheet
from curate.inference.detector.interface import Detection
from curate.inference.models import load_aligner, load_side_classifier
from curate.nets.folder import packaged
from curate.options import read_recipe
from curate.runs import shards
from curate.runs.ear_crops import ear_pixels
from curate.runs.run import EARS, Run
from curate.sources import labelled
from curate.sources.labelled import LabelledPhoto
from curate.training.labelled_sets import hash_of_name

Metrics = dict[str, Any]

_MIN_MATCH_IOU = 0.5  # between a detection and a labelled ear
_MIN_SCENE_MATCH_IOU = 0.4  # between a detection and an ear in a generated scene
_HEIGHT_BANDS_PIXELS = [0, 40, 80, np.inf]
_EAR_SCORE_BANDS = [0, 0.2, 0.8, 1.001]
_TURN_DEGREES = 15
_MAX_TURN_ERROR_DEGREES = 4
_SCENES_PER_HEAD = 3
_MAX_CROPS_SHOWN = 500
_CROPS_PER_SHEET = 180


def assess(settings: AssessSettings) -> Metrics:
    """Measure the chosen parts, write their metrics to `figures.json` in `settings.out`, and return them."""
    outputs.claim(settings.out, outputs.ASSESSMENT)
    (settings.out / "builds").mkdir(parents=True, exist_ok=True)
    assessment = Assessment(settings)
    metrics = {part: getattr(assessment, part.replace("-", "_"))() for part in settings.part or USUAL_PARTS}
    (settings.out / "figures.json").write_text(json.dumps(metrics, indent=1) + "\n")
    return metrics


def _shares(table: pd.DataFrame, hit: str, by: tuple[str, ...]) -> Metrics:
    """Return the share of rows in which the column `hit` is true: in all, and in each group of each column in `by`."""
    return {"all": share(table[hit])} | {
        f"{name} {group}": share(rows[hit]) for name in by for group, rows in table.groupby(name)
    }


class Assessment:
    """The measurements. Each public method is one `--part`, and returns that part's metrics."""

    def __init__(self, settings: AssessSettings) -> None:
        self.settings, self.data = settings, settings.data
        # The recipe says which photos were reserved from training. Only those are measured on.
        self.recipe = {
            entry["images"]: entry for entry in read_recipe(packaged("models") / "detector" / "recipe.toml")["sets"]
        }

    def _run(self, name: str, root: Path, source: str = "folder", **options: Any) -> Run:
        """Build a run from the photos in `root`, with the models that are being assessed."""
        options |= self.settings.model_dump(include={"detector", "ear_classifier", "side", "aligner"})
        return scenes.built(root, self.settings.out / "builds" / name, source, identity=source == "vggface2", **options)

    def _build(self, name: str, root: Path, source: str = "folder") -> pd.DataFrame:
        """Build a run, and return its ears with the `stem` of each photo's file name."""
        ears = self._run(name, root, source).frame(EARS)
        return ears.assign(stem=ears.file_img.str.replace(r"\.\w+$", "", regex=True))

    def _staged(self, name: str, paths: list[Path], change: Any = None) -> pd.DataFrame:
        """Build a run from just these photos, each altered by `change` if that is given, and return its ears."""
        return self._build(name, scenes.stage(paths, self.settings.out / "photos" / name, change))

    @cached_property
    def _awe_w(self) -> list[LabelledPhoto]:
        return list(labelled.read_masks(self.data / "awe-w/test", self.data / "awe-w/testannot"))

    @cached_property
    def _celebamask(self) -> list[LabelledPhoto]:
        return list(labelled.read_celebamask(self.data / "celebamask"))

    @cached_property
    def _faces(self) -> tuple[list[LabelledPhoto], pd.DataFrame]:
        """CelebAMask-HQ's labelled photos, and the ears that a build finds in them."""
        return self._celebamask, self._staged("celebamask", [photo.path for photo in self._celebamask])

    @cached_property
    def _profiles(self) -> tuple[list[Path], pd.DataFrame]:
        """The photos of the London set's reserved subjects, and the ears that a build finds in them."""
        paths = labelled.photo_paths(self.data / "london")
        people = sorted({path.parent for path in paths})[-self.recipe["london"]["reserve_last_subjects"] :]
        paths = [path for path in paths if path.parent in people]
        return paths, self._staged("london", paths)

    def detector(self) -> Metrics:
        """Return the detector's average precision, and the shares of labelled ears that are found and kept."""
        ears = self._build("awe-w", self.data / "awe-w/test")
        reserved_share = self.recipe["celebamask"]["reserve"]
        faces = [photo for photo in self._celebamask if hash_of_name(photo.path) >= 1 - reserved_share]
        on_faces = self._staged("celebamask-reserved", [photo.path for photo in faces])
        truth = _matched(self._awe_w, ears).merge(self._awe_labels(), on="stem", how="left")
        truth["height"] = pd.cut(truth.height, _HEIGHT_BANDS_PIXELS, right=False)
        # AWE notes the occlusion of one ear in a photo, without saying which.
        truth["occlusion"] = truth.occlusion.where(truth.groupby("stem").stem.transform("size") == 1)
        groups = ("height", "occlusion", "gender", "ethnicity")
        return {
            "awe-w test": average_precision(self._awe_w, _detections(self._awe_w, ears)),
            f"celebamask, {len(faces)} reserved photos": average_precision(faces, _detections(faces, on_faces)),
            "awe-w ears found": _shares(truth, "found", groups),
            "awe-w ears kept": _shares(truth, "kept", groups),
            "awe-w detections on a labelled ear, by ear score": _shares(
                _on_ears(self._awe_w, ears), "on_ear", ("score",)
            ),
            "awe-w found ears that pass the ear classifier": share(truth.passes[truth.found]),
        }

    def _awe_labels(self) -> pd.DataFrame:
        """Return the gender, ethnicity and occlusion of each AWE-W test photo, from AWE's annotations."""
        path = self.data / "awe-w/awe-translation.csv"
        links = read_sheet(path, str(path), [("awe_full_image_path", "awe_image_path")])
        rows = []
        for photo, crop in zip(
            map(Path, links.text("awe_full_image_path")), map(Path, links.text("awe_image_path")), strict=True
        ):
            if photo.parent.name == "test":
                notes = json.loads((self.data / "awe" / crop.parent / "annotations.json").read_bytes())
                occlusion = str(notes["data"][crop.stem]["overlap"])
                rows.append(
                    {
                        "stem": photo.stem,
                        "gender": notes["gender"],
                        "ethnicity": str(notes["ethnicity"]),
                        "occlusion": occlusion,
                    }
                )
        return pd.DataFrame(rows)

    def london(self) -> Metrics:
        """Return how often London's views give a kept ear, and how side and angle follow mirroring and turning."""
        paths, ears = self._profiles
        info = self.data / "london/london_faces_info.csv"
        sheet = read_sheet(info, str(info), [("face_id", "face_gender", "face_eth")])
        people = pd.DataFrame(
            {
                "folder": sheet.text("face_id"),
                "gender": sheet.text("face_gender"),
                "ethnicity": sheet.text("face_eth", False),
            }
        )
        views = pd.DataFrame({"folder": [path.parent.name for path in paths], "stem": [path.stem for path in paths]})
        views = views.merge(people).join(_best(ears)[["side", "angle"]], on=["folder", "stem"])
        views["kept"] = views.side.notna()
        profiles = views[views.stem.str.endswith("profile")].set_index(["folder", "stem"])
        paths = [path for path in paths if path.stem.endswith("profile")]
        found = profiles[profiles.kept]
        mirrored = (
            _best(self._staged("london-mirrored", paths, lambda pixels: pixels[:, ::-1]))
            .reindex(found.index)
            .dropna(subset="side")
        )
        turn_errors = []
        for degrees in (_TURN_DEGREES, -_TURN_DEGREES):
            turned = self._staged(f"london-turned{degrees}", paths, partial(scenes.turned, degrees=degrees))
            turn_errors.append(_best(turned).angle - found.angle - degrees)
        errors = pd.concat(turn_errors).dropna().abs()
        return {
            "profiles with a kept ear": _shares(profiles, "kept", ("gender", "ethnicity")),
            "three-quarter views with a kept ear": _shares(
                views[views.stem.str.endswith("3quarter")], "kept", ("gender", "ethnicity")
            ),
            "right side": share([side in stem for (_, stem), side in found.side.items()]),
            "mirroring swaps the side": share(mirrored.side != found.side[mirrored.index]),
            "a 15° turn moves the angle by 15° ± 4°": share(errors <= _MAX_TURN_ERROR_DEGREES),
            "median error of that turn": float(errors.median()),
        }

    def ownership(self) -> Metrics:
        """Return how well the owner rule drops a stranger's ear and keeps the subject's, in generated scenes."""
        paths, ears = self._profiles
        boxes = _best(ears)[BOX]
        heads = [
            (path, tuple(boxes.loc[key]))
            for path in paths
            if "profile" in path.stem and (key := (path.parent.name, path.stem)) in boxes.index
        ]
        rng, folder, truth = np.random.default_rng(0), self.settings.out / "photos" / "strangers", {}
        for number, (path, box) in enumerate(heads * _SCENES_PER_HEAD):
            others = [head for head in heads if head[0].parent != path.parent]
            other, other_box = others[rng.integers(len(others))]
            scene = scenes.with_stranger(rng, as_pixels(path), box, as_pixels(other), other_box)
            truth[str(number)] = (scene.own_box, scene.stranger_box)
            scenes.save(scene.pixels, folder / str(number) / "scene.png")
        own, strangers = [], []
        for name, found in self._build("strangers", folder).groupby("folder"):
            is_own, is_other = (overlaps(box, found[BOX].to_numpy())[0] > _MIN_SCENE_MATCH_IOU for box in truth[name])
            own.append(found.kept[is_own].any())
            strangers += found.reason[is_other & (found.kept | (found.reason == "owner"))].eq("owner").tolist()
        faces, on_faces = self._faces
        matched = _matched(faces, on_faces)
        judged = matched[matched.kept | (matched.reason == "owner")]
        return {
            "strangers' ears dropped, of those that pass the other rules": share(strangers),
            "subjects' ears kept": share(own + [False] * (len(truth) - len(own))),
            "celebamask ears lost to the rule": share(judged.reason == "owner"),
        }

    def scales(self) -> Metrics:
        profiles = [path for path in self._profiles[0] if path.stem.endswith("profile")]
        return scale_metrics(self.data, self.settings.out, profiles, self._run)

    def bystanders(self) -> Metrics:
        reserved = 1 - self.recipe["lfw"]["reserve_subjects"]
        paths = [path for path in labelled.photo_paths(self.data / "lfw") if hash_of_name(path.parent) >= reserved]
        root = scenes.stage(paths, self.settings.out / "photos" / "lfw")
        return bystander_metrics(self._run("lfw", root), root, self.settings.out)

    def side(self) -> Metrics:
        classifier, metrics = load_side_classifier(self.settings.side), {}
        for name in ("awe", "ami"):
            ears = open_set(f"{name}={self.data / name}", split="test")
            right = np.concatenate(
                [ears.table.side[batch.rows] == classifier(batch.crops)[0] for batch in ears.batches()]
            )
            metrics[f"{name} sides right"] = share(right)
        return metrics

    def aligner(self) -> Metrics:
        crops, truth = zip(
            *((cut(photo.pixels, ear.box), ear.mask) for photo in self._awe_w for ear in photo.ears), strict=True
        )
        aligner = load_aligner(self.settings.aligner)
        iou, degrees = alignment_errors(aligner, crops, truth)
        return {
            "awe-w test crops": len(crops),
            "mean iou": float(iou.mean()),
            "median angle error": float(np.median(degrees)),
        }

    def quality(self) -> Metrics:
        return quality_metrics(self.data, self.settings.out)

    def identity(self) -> Metrics:
        return identity_metrics(self.data, self.settings.out)

    def same_person(self) -> Metrics:
        return same_person_metrics(self.data, self.settings.out)

    def vggface2(self) -> Metrics:
        """Return the counts of a build on VGGFace2, and write sheets of kept crops for someone to look at.

        The sheets show only subjects that no model trained on.
        """
        root = self.data / "vggface2"
        ears, run = self._build("vggface2", root, "vggface2"), Run(self.settings.out / "builds" / "vggface2")
        subjects = sorted({path.parent for path in labelled.photo_paths(root)})[
            -self.recipe["vggface2"]["reserve_last_subjects"] :
        ]
        unseen = ears[ears.kept & ears.folder.isin([subject.name for subject in subjects])]
        drawn = unseen.sample(min(_MAX_CROPS_SHOWN, len(unseen)), random_state=0)
        tiles = [ear_pixels(ear, png, aligned=False) for ear, png in shards.crops(run, drawn)]
        for start in range(0, len(tiles), _CROPS_PER_SHEET):
            sheet = scenes.sheet(tiles[start : start + _CROPS_PER_SHEET])
            scenes.save(sheet, self.settings.out / f"kept-{start // _CROPS_PER_SHEET + 1}.png")
        funnel = dict(run.funnel)
        return funnel | {
            "kept per photo": run.funnel["kept"] / run.funnel["photos"],
            "subjects on the sheets": drawn.folder.nunique(),
        }


def _best(ears: pd.DataFrame) -> pd.DataFrame:
    """Return the best kept ear of each photo, indexed by `folder` and `stem`."""
    return ears[ears.kept].sort_values("num_object").groupby(["folder", "stem"]).first()


def _detections(photos: list[LabelledPhoto], ears: pd.DataFrame) -> list[list[Detection]]:
    """Return a build's ears as a list of detections for each photo."""
    found: dict[str, list[Detection]] = {photo.path.stem: [] for photo in photos}
    for ear in ears[ears.stem.isin(found)].itertuples():
        box = (ear.x, ear.y, ear.x2, ear.y2)
        found[ear.stem].append(Detection(box, ear.score, masks.decode(ear.mask, box)))
    return list(found.values())


def _on_ears(photos: list[LabelledPhoto], ears: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each detection, with its band of ear score and whether it lies on a labelled ear.

    AWE-W leaves some ears unlabelled, so `on_ear` is a lower bound.
    """
    truth = {photo.path.stem: np.array([ear.box for ear in photo.ears]) for photo in photos}
    shared = [
        overlaps(box, truth[stem]).max(initial=0) for box, stem in zip(ears[BOX].to_numpy(), ears.stem, strict=True)
    ]
    return pd.DataFrame(
        {"on_ear": np.array(shared) >= _MIN_MATCH_IOU, "score": pd.cut(ears.ear_nonear, _EAR_SCORE_BANDS, right=False)}
    )


def _matched(photos: list[LabelledPhoto], ears: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each labelled ear, with what became of the detection that overlaps it by half or more."""
    rows = []
    for photo in photos:
        found = ears[ears.stem == photo.path.stem]
        for ear in photo.ears:
            hit = found[overlaps(np.array(ear.box), found[BOX].to_numpy())[0] >= _MIN_MATCH_IOU]
            verdict = {"found": len(hit) > 0, "kept": hit.kept.any(), "reason": next(iter(hit.reason), None)}
            rows.append(
                {"stem": photo.path.stem, "height": ear.mask.shape[0], "passes": (hit.reason != "ear_score").any()}
                | verdict
            )
    return pd.DataFrame(rows)
