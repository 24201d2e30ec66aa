import importlib.util
import itertools
import json
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from curate.curation.columns import BOX
from curate.curation.geometry import overlaps
from curate.inference.models import load_detector
from curate.nets import zoo
from curate.nets.folder import ModelFolder
from curate.nets.weights import load_weights
from curate.options import read_recipe, validate
from curate.sources import labelled
from curate.training import placement
from curate.training.crop_models.examples import ears_of as ears_of_kind
from curate.training.crop_models.loss import CropObjective
from curate.training.crop_models.samples import CropSamples, Example
from curate.training.detector.loss import DetectorObjective
from curate.training.detector.windows import Windows
from curate.training.fit_settings import FitSettings, TrainingSet
from curate.training.labelled_sets import add_faces_and_hard_negatives, read_labelled
from tests.kit import CLONE, curate, ears_of, face, info_of, save


@pytest.fixture(scope="module")
def own_labels(finished, people, tmp_path_factory):
    """A recipe whose one set is a COCO export."""
    folder = tmp_path_factory.mktemp("labels")
    curate("export", finished, "--format", "coco", "--out", folder / "coco")
    (folder / "recipe.toml").write_text(f"""
        steps = 1
        batch-size = 4
        [[sets]]
        format = "coco"
        images = "{people}"
        labels = "{folder}/coco/test.json"
        validation = 0.3
        search_sizes = [224]
    """)
    return folder


@pytest.fixture(scope="module")
def photos(own_labels, people):
    """Eight photos whose ears and faces the shipped models labelled."""
    photos = list(itertools.islice(labelled.read_coco(own_labels / "coco/test.json", people), 8))
    add_faces_and_hard_negatives(photos, load_detector(None, (224,)), hard_negatives=False)
    return photos


def shipped(kind):
    folder = ModelFolder.open(None, kind)
    net = zoo.create(kind, folder.config["backbone"], faces=kind == "detector")
    load_weights(net, folder)
    return net.eval()


def batch_of(draw, size):
    return torch.utils.data.default_collate([draw(np.random.default_rng(seed)) for seed in range(size)])


def losses_of(objective, batch):
    torch.manual_seed(0)  # the same dropout and the same random regions each time
    return objective(batch, 0)


@pytest.mark.parametrize("kind", ["ear-classifier", "side", "aligner"])
def test_a_shipped_crop_model_has_a_low_loss_only_on_true_targets(photos, kind):
    """The shipped weights are known to be good, so they judge the samples' targets and the loss."""
    examples = ears_of_kind(photos, kind)
    if kind == "ear-classifier":
        mouth = labelled.LabelledEar((150, 200, 200, 280), np.ones((80, 50), bool))
        examples += [Example(photo.pixels, mouth, is_ear=False) for photo in photos]
    size = tuple(ModelFolder.open(None, kind).config["size"])
    batch = batch_of(CropSamples(kind, [examples], np.ones(1), size, paper=False), 32)
    objective = CropObjective(shipped(kind), smoothing=0.01)
    wrong_targets = {"inverted": ~batch["target"], "of another sample": batch["target"].roll(1, 0)}
    with torch.no_grad():
        true_loss = losses_of(objective, batch)["entropy"]
        assert 0 < true_loss < 0.45  # a guess has log 2, or 0.69
        for name, targets in wrong_targets.items():
            assert losses_of(objective, batch | {"target": targets})["entropy"] > 3 * true_loss, name


def test_each_loss_of_the_shipped_detector_is_low_only_on_true_targets(photos):
    batch = batch_of(Windows([photos], np.ones(1), size=128, ear_heights=(24, 40), background=0.25), 16)
    objective = DetectorObjective(shipped("detector"))
    true_losses = losses_of(objective, batch)
    assert true_losses.keys() == {"heat", "proposal", "class", "box", "mask", "face_heat", "face", "face_ears"}
    with torch.no_grad():
        # Moving the pixels leaves every target in the wrong place.
        shifted_losses = losses_of(objective, batch | {"pixels": batch["pixels"].roll(16, dims=1)})
        # The left and the right ear of each face change places.
        swapped_losses = losses_of(objective, batch | {"faces": batch["faces"][..., [0, 1, 2, 5, 6, 3, 4]]})
    for name, loss in true_losses.items():
        assert 0 < loss < 0.6 * shifted_losses[name], name
    assert true_losses["face_ears"] < 0.2 * swapped_losses["face_ears"]
    sum(true_losses.values()).backward()
    assert all(parameter.grad.any() for parameter in objective.parameters() if parameter.ndim > 1)


def test_whatever_is_found_in_a_background_is_a_hard_negative(tmp_path):
    save(face(), tmp_path / "walls/poster.png")
    entry = TrainingSet(format="backgrounds", images="walls", validation=0)
    (photo,) = read_labelled(entry, tmp_path, partial(load_detector, None)).train
    assert (photo.ears, photo.faces, len(photo.hard_negatives)) == ([], [], 3)  # two ears and a face
    batch = batch_of(Windows([[photo]], np.ones(1), size=128, ear_heights=(24, 40), background=0.5), 8)
    assert not batch["weights"].any()
    assert not batch["face_weights"].any()


def test_a_detector_can_train_on_ears_of_one_height(photos):
    batch = batch_of(Windows([photos], np.ones(1), size=128, ear_heights=(32, 32), background=0), 8)
    assert batch["weights"].any()


def sets_of(own_labels):
    return "[[sets]]" + (own_labels / "recipe.toml").read_text().split("[[sets]]")[1]


def test_all_four_models_retrain_on_a_users_labels_and_build(own_labels, people, finished, tmp_path):
    """One small step checks the way from labels to a build. The tests above check the targets and the losses."""
    options = []
    for kind in ("detector", "ear-classifier", "side", "aligner"):
        size = ("--size", 96, "--size", 96) if kind == "detector" else ("--size", 64, "--size", 64)
        start = ("--init", CLONE / "models" / kind, "--learning-rate", 1e-5)
        curate("fit", kind, "--config", own_labels / "recipe.toml", "--out", tmp_path / kind, *start, *size)
        assert json.loads((tmp_path / kind / "validation.json").read_text())
        assert str(CLONE).encode() not in b"".join(path.read_bytes() for path in (tmp_path / kind).glob("*.onnx"))
        options += [f"--{kind}", tmp_path / kind]
    curate("build", "--root", people, "--out", tmp_path / "run", "--limit", 4, "--workers", 1, *options)
    assert not set(info_of(tmp_path / "run")["weights"].values()) & set(info_of(finished)["weights"].values())
    assert overlaps(ears_of(tmp_path / "run")[BOX].to_numpy(), ears_of(finished)[BOX].to_numpy()[0]).max() > 0.6


@pytest.mark.parametrize(
    ("kind", "recipe", "tested"), [("side", "side-resnet100", ()), ("aligner", "aligner-bisenet", (224, 128))]
)
def test_the_papers_architectures_fit_a_batch(photos, kind, recipe, tested):
    settings = validate(FitSettings, read_recipe(CLONE / f"pipelines/{recipe}.toml") | {"kind": kind, "out": "unused"})
    examples = ears_of_kind(photos, kind)
    draw = CropSamples(kind, [examples], np.ones(1), settings.size, settings.augmentation == "paper")
    batch = batch_of(draw, 2)
    torch.manual_seed(0)
    objective = CropObjective(zoo.create(kind, settings.backbone), 0)
    optimizer, losses = torch.optim.Adam(objective.parameters(), 1e-4, fused=True), []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(losses_of(objective, batch)["entropy"])
        losses[-1].backward()
        optimizer.step()
    with torch.no_grad():
        assert losses_of(objective, batch)["entropy"] < 0.9 * losses[0]
    assert objective.net.eval()(torch.zeros(1, *(settings.test_size or settings.size), 3, dtype=torch.uint8)).shape == (
        1,
        *tested,
    )


def test_asking_for_detectron2_without_it_gives_one_line(tmp_path, monkeypatch):
    plain = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "detectron2" else plain(name, *rest)
    )
    assert "environment.yml" in curate(
        "fit", "detector", "--config", CLONE / "pipelines/detectron2-r101.toml", "--out", tmp_path, status=2
    )


@pytest.mark.detectron2
def test_detectron2_trains_in_full_precision_on_a_gpu(monkeypatch):
    from curate.training.detector.detectron2_loss import Detectron2Objective

    monkeypatch.setattr(placement, "torch_device", lambda _: "cuda")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    assert placement.Placement.choose("cuda", Detectron2Objective.needs_full_precision).precision == torch.float32
    assert placement.Placement.choose("cuda", DetectorObjective.needs_full_precision).precision == torch.bfloat16


@pytest.mark.detectron2
def test_the_papers_resnet_101_takes_real_steps(own_labels, tmp_path):
    recipe = (CLONE / "pipelines/detectron2-r101.toml").read_text().split("[[sets]]")[0]
    sets = sets_of(own_labels).replace("validation = 0.3", "validation = 0")
    (tmp_path / "recipe.toml").write_text(recipe + sets)
    small = (
        "--steps",
        2,
        "--batch-size",
        2,
        "--size",
        64,
        "--size",
        64,
        "--loaders",
        0,
        "--averaging",
        0,
        "--learning-rate",
        1e-5,
    )
    random_start = (
        "--no-pretrained",
        "--overrides",
        "MODEL.RESNETS.NORM=BN",
        "--overrides",
        "MODEL.RPN.POST_NMS_TOPK_TRAIN=20",
    )
    assert "step 2/2" in curate(
        "fit", "detector", "--config", tmp_path / "recipe.toml", "--out", tmp_path / "model", *small, *random_start
    )
    assert "DEPTH: 101" in (tmp_path / "model/config.yaml").read_text()


@pytest.mark.detectron2
def test_a_small_detectron2_model_trains_and_builds_the_same_columns(own_labels, people, finished, tmp_path):
    from curate.inference.detector.detectron2_detector import as_input
    from curate.nets import detectron

    recipe = (
        (CLONE / "pipelines/detectron2-small.toml").read_text().split("[[sets]]")[0].replace("TEST=288", "TEST=256")
    )
    (tmp_path / "recipe.toml").write_text(recipe + sets_of(own_labels))
    curate("fit", "detector", "--config", tmp_path / "recipe.toml", "--out", tmp_path / "model", "--steps", 6)
    # Six steps find no ear, so make the model sure of its best guesses, and store it as detectron2's trainer does.
    tensors = load_file(tmp_path / "model/weights.safetensors")
    tensors["roi_heads.box_predictor.cls_score.bias"][0] += 9
    tensors["roi_heads.mask_head.predictor.bias"] += 9
    torch.save({"model": tensors, "iteration": 6}, tmp_path / "model/model_final.pth")
    (tmp_path / "model/weights.safetensors").unlink()
    build = ("build", "--root", people, "--limit", 3, "--workers", 1, "--detector", tmp_path / "model")
    curate(*build, "--out", tmp_path / "run")
    ears = ears_of(tmp_path / "run")
    assert ears.dtypes.to_dict() == ears_of(finished).dtypes.to_dict()
    assert set(ears.photo) == {0, 1, 2}
    assert 256 < ears[BOX].max(axis=None) <= 360  # in the photo's pixels, not the network's
    assert (ears.mask_per == 1).all()
    config = detectron.read_config(tmp_path / "model/config.yaml", [])
    assert np.array_equal(as_input(face(), config)[0], face()[..., 2])

    (tmp_path / "model/config.yaml").write_text(f"SEED: !!python/object/apply:os.mkdir ['{tmp_path}/ran']")
    assert "cannot use the detectron2 config" in curate(*build, "--out", tmp_path / "other", status=2)
    assert not (tmp_path / "ran").exists()


def test_the_quality_model_is_fitted_on_runs(finished, tmp_path):
    recipe = f'steps = 300\naveraging = 0\nsets = [{{ format = "run", images = "{finished}", validation = 0.5 }}]'
    (tmp_path / "recipe.toml").write_text(recipe)
    curate("fit", "quality", "--config", tmp_path / "recipe.toml", "--out", tmp_path / "quality")
    assert json.loads((tmp_path / "quality/validation.json").read_text())["correlation"] > 0.2
    fitted, shipped = (load_file(folder / "quality/weights.safetensors") for folder in (tmp_path, CLONE / "models"))
    assert {name: each.shape for name, each in fitted.items()} == {name: each.shape for name, each in shipped.items()}
    assert "format run" in curate(
        "fit", "side", "--config", tmp_path / "recipe.toml", "--out", tmp_path / "x", status=2
    )
