import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch.utils.data import default_collate

from curate import find_ears
from curate.curation.geometry import resize
from curate.ear_sets.name_files import read_names
from curate.ear_sets.resolving import open_set
from curate.errors import InputError
from curate.evaluation.ear_model import EarModel
from curate.evaluation.provenance import Provenance
from curate.nets.recognisers.architecture import Architecture
from curate.nets.recognisers.initial_weights import start_from
from curate.nets.recognisers.network import Recogniser
from curate.training.recogniser.canvas import Canvas
from curate.training.recogniser.classes import sampling_weights
from curate.training.recogniser.default_recipe import with_default_recipe
from curate.training.recogniser.distillation import DistillationObjective, principal_axes, rotation_towards
from curate.training.train_settings import TrainSettings
from tests.kit import CLONE, curate, face, save, variant

TINY = ("--backbone", "test_resnet", "--init", "scratch", "--size", "48x32", "--batch-size", 8, "--device", "cpu")
ALL_TAUGHT = ("--validation-subjects", 0)


def ear(number):
    tint = np.random.default_rng(number).uniform(0.3, 1, 3)
    return (variant(number)[130:220, 255:310] * tint).astype(np.uint8)


def ear_folder(root, photos_by_subject, first=0):
    numbers = iter(range(first, first + 1000))
    for subject, photos in photos_by_subject.items():
        for photo in range(photos):
            save(ear(next(numbers)), root / subject / f"{photo}.png")
    return root


def test_one_person_in_two_sets_is_one_class(tmp_path):
    news = ear_folder(tmp_path / "news", {"George_W_Bush": 2, "Penelope_Cruz": 2, "Pele": 2})
    numbered = ear_folder(tmp_path / "numbered", {"001": 2, "002": 2, "003": 2, "004": 2}, first=100)
    (tmp_path / "names.txt").write_text("George W. Bush\nSome One\nPenélope Cruz\nPelé\n", encoding="utf-8")
    train = ("train", news, numbered, *TINY, *ALL_TAUGHT, "--steps", 1)
    assert "14 ears in 7 classes" in curate(*train, "--out", tmp_path / "apart")
    printed = curate(*train, "--names", f"{numbered}={tmp_path}/names.txt", "--out", tmp_path / "merged")
    assert "14 ears in 4 classes" in printed
    assert "3 people are in more than one input" in printed
    assert "Some One" not in (tmp_path / "merged/config.json").read_text()

    elsewhere = ear_folder(tmp_path / "elsewhere", {"Some_One": 2, "No_One": 2}, first=200)
    printed = curate("verify", tmp_path / "merged", "--dataset", f"x={elsewhere}", "--no-report")
    assert "training and test share 1 subject" in printed


def test_a_runs_test_people_are_left_out_of_the_other_inputs(finished, tmp_path):
    others = ear_folder(tmp_path / "others", {"n000003": 2, "n000009": 2})
    printed = curate("train", finished, others, *TINY, *ALL_TAUGHT, "--steps", 1, "--out", tmp_path / "model")
    assert "left out: 1 person who is in an input's test split" in printed
    assert "in 7 classes" in printed


def test_a_benchmarks_people_are_found_by_their_ears_and_left_out(data, tmp_path):
    """Three of twelve people are also in the benchmark, under other labels and in other photos."""
    for number, person in enumerate(sorted(data.glob("london/*/"))[-18:]):
        places = {"neutral": f"train/t{number}"} if number < 12 else {}
        places |= {"smiling": f"benchmark/b{number}"} if number >= 9 else {}
        for mood, place in places.items():
            for photo in person.glob(f"{mood}_*_profile.jpg"):
                save(find_ears(photo, search_size=256, rejected=True)[0].crop, tmp_path / place / f"{photo.stem}.png")
    benchmark = f"bench={tmp_path}/benchmark"

    def searches(name, *options):
        printed = curate("train", tmp_path / "train", *TINY, "--steps", 1, *options, "--out", tmp_path / name)
        return printed, json.loads((tmp_path / name / "config.json").read_text())["without"]

    printed, (search,) = searches("first", "--without", benchmark)
    assert 3 <= search["left_out"] <= 9  # the search aims at recall, and takes strangers too
    assert f"left out: {search['left_out']} people who may be in bench" in printed
    shared = open_set(str(tmp_path / "train"), "all").table.query("subject in ['t9', 't10', 't11']")
    trained_on = Provenance.read(tmp_path / "first")
    assert len(shared) == 6
    assert trained_on.shared_with([], shared, trained_on.crops[:0]) == []
    assert "cross-dataset: a search" in curate("verify", tmp_path / "first", "--dataset", benchmark, "--no-report")
    assert str(tmp_path) not in (tmp_path / "first/config.json").read_text()

    assert searches("unsearched", "--init", tmp_path / "first")[1] == []
    assert searches("further", "--init", tmp_path / "first", "--without", benchmark)[1] == [search]
    printed, recorded = searches("taught", "--teacher", tmp_path / "unsearched", "--without", benchmark)
    assert "unsearched may have learned people of bench" in printed
    assert recorded == []


@pytest.mark.parametrize(
    "text",
    [
        "Subject;Name\n7;Ann Lee, Jr.\n",
        "\n".join(["x"] * 6 + ["Ann Lee, Jr."]),
    ],
)
def test_names_files(tmp_path, text):
    (tmp_path / "names").write_text(text)
    assert read_names(tmp_path / "names", ["007", "008"]) == {"007": "Ann Lee, Jr."}
    with pytest.raises(InputError, match="names none"):
        read_names(tmp_path / "names", ["ann"])


@pytest.mark.parametrize("text", ["id,name\n1,Ann Lee\n2,Bo Kim", "Name\nAnn Lee", "1 Ann Lee\n2 Bo Kim"])
def test_a_table_is_not_taken_for_a_numbered_list(tmp_path, text):
    (tmp_path / "names").write_text(text)
    with pytest.raises(InputError, match="seems to be a table"):
        read_names(tmp_path / "names", ["001", "002"])


def test_targets_are_rotated_to_a_students_own_directions():
    own = torch.randn(50, 8, generator=torch.Generator().manual_seed(0))
    targets = own @ principal_axes(own, 8)
    assert torch.allclose(targets @ rotation_towards(targets[:20], own[:20]), own, atol=1e-4)


def test_names_from_identity_meta(people):
    assert read_names(people / "identity_meta.csv", ["n000002"]) == {"n000002": "Secret_Name, 2"}


def test_subjects_with_too_few_photos_are_left_out(tmp_path):
    ears = ear_folder(tmp_path / "ears", {"a": 3, "b": 3, "c": 2, "d": 1})
    printed = curate("train", ears, *TINY, *ALL_TAUGHT, "--min-photos", 3, "--steps", 1, "--out", tmp_path / "model")
    assert "left out: 2 subjects with ears in fewer than 3 photos" in printed
    assert "6 ears in 2 classes" in printed
    assert printed.endswith("--dataset NAME=DIR\n")


def test_the_default_length_follows_the_number_of_ears(tmp_path):
    for name, photos, steps in (("few", 2, 7), ("more", 4, 14)):
        ears = ear_folder(tmp_path / name, {"a": photos, "b": photos})
        assert f"; {steps} steps" in curate("train", ears, *TINY, "--out", tmp_path / f"{name}-model")


def test_narrow_ears_and_large_classes_are_drawn_less():
    taught = pd.DataFrame({"label": [0, 0, 1, 1, 1, 1], "width": [15, 60, 30, 30, 30, 30]})
    settings = TrainSettings(inputs=("x",), full_width=30, most_per_class=2)
    assert sampling_weights(taught, settings).tolist() == [0.25, 1, 0.5, 0.5, 0.5, 0.5]


def test_a_vit_at_another_size_keeps_its_positions(tmp_path):
    ears = ear_folder(tmp_path / "ears", {"a": 2, "b": 2})
    vit = ("--backbone", "test_vit", "--init", "scratch", "--size", "64x32", "--pooling", "grid", "--one-way")
    curate("train", ears, *vit, "--batch-size", 4, "--steps", 1, "--out", tmp_path / "first")
    again = ("--init", tmp_path / "first", "--size", "128x32", "--freeze", 1, "--batch-size", 4, "--steps", 1)
    printed = curate("train", ears, *again, "--out", tmp_path / "second")
    assert "start fresh: none" in printed
    assert "inherits the terms of first, and counts as trained on its people too" in printed
    before, after = (
        load_file(tmp_path / name / "weights.safetensors")["net.body.pos_embed"][0] for name in ("first", "second")
    )
    assert torch.equal(before[0], after[0])  # the class token's
    in_pairs = after[1:].reshape(4, 2, 2, -1).mean(1).flatten()
    assert torch.cosine_similarity(before[1:].flatten(), in_pairs, dim=0) > 0.95


def test_a_student_learns_its_teacher_from_ears_without_labels(tmp_path):
    labelled = ear_folder(tmp_path / "labelled", {"Ann_Lee": 8, "Bo_Ek": 8})
    curate("train", labelled, *TINY, "--steps", 40, "--out", tmp_path / "teacher")
    loose = [save(ear(100 + number), tmp_path / "loose" / f"{number}.png") for number in range(12)]
    student = ("--embedding", 8, "--cell-width", 16, "--augmentation", "mirror", "--steps", 100)
    student += ("--batch-size", 16)
    printed = curate(
        "train", tmp_path / "loose", "--teacher", tmp_path / "teacher", *TINY, *student, "--out", tmp_path / "s"
    )
    assert "12 ears from a teacher" in printed
    assert json.loads((tmp_path / "s/config.json").read_text())["recipe"]["teacher"] == "teacher"

    taught, learned = (EarModel(tmp_path / name).embed(loose) for name in ("teacher", "s"))
    assert learned.shape == (12, 8)
    pairs = np.triu_indices(12, 1)
    assert np.corrcoef((taught @ taught.T)[pairs], (learned @ learned.T)[pairs])[0, 1] > 0.8
    assert EarModel(tmp_path / "s", align=False).compare(face()[:48, :32], face()[:48, 31::-1]) == pytest.approx(1)
    shutil.rmtree(tmp_path / "teacher")
    assert "2 subjects" in curate("verify", tmp_path / "s", "--dataset", f"x={labelled}", "--no-report")


def test_the_default_student_is_small_and_runs_alike_in_onnx_runtime(tmp_path):
    ears = ear_folder(tmp_path / "ears", {"a": 4, "b": 4})
    teacher = ("--teacher", CLONE / "tests/format_1/recogniser", "--init", "scratch", "--steps", 3, "--batch-size", 8)
    assert "distil.toml" in curate("train", ears, *teacher, "--out", tmp_path / "small")
    model, crops = EarModel(tmp_path / "small", "cpu"), [ear(1), ear(2), ear(3)]
    assert sum(parameter.numel() for parameter in model.net.parameters()) <= 2e6
    compiled = model.embed(crops)
    (tmp_path / "small/view.onnx").unlink()
    assert compiled.shape == (3, 128)
    assert np.allclose(compiled, EarModel(tmp_path / "small", "cpu").embed(crops), atol=1e-4)


def test_narrowed_embeddings_keep_their_cosines():
    rng = np.random.default_rng(0)
    embeddings = torch.from_numpy(rng.normal(size=(40, 6)) @ rng.normal(size=(6, 64))).float()
    for width in (6, 80):
        narrowed = embeddings @ principal_axes(embeddings, width)
        assert narrowed.shape == (40, width)
        assert torch.allclose(narrowed @ narrowed.T, embeddings @ embeddings.T, atol=1e-2)


def test_freezing_ten_stages_freezes_all_four():
    net = Recogniser(Architecture("iresnet18", (32, 32)))
    net.freeze(10)
    trained = {name.split(".")[1] for name, parameter in net.named_parameters() if parameter.requires_grad}
    assert not any(name.startswith("layer") for name in trained)
    assert "fc" in trained


def test_older_recipes_settings_are_accepted_and_change_nothing(tmp_path):
    ears = ear_folder(tmp_path / "ears", {"a": 4, "b": 4})
    student = ("train", ears, "--teacher", "shipped-small", *TINY, "--steps", 2)
    (tmp_path / "older.toml").write_text("recuts = 2\nblends = 20000")
    assert "have no effect" in curate(*student, "--config", tmp_path / "older.toml", "--out", tmp_path / "older")
    assert "have no effect" not in curate(*student, "--out", tmp_path / "newer")
    for name in ("weights.safetensors", "config.json"):
        assert (tmp_path / "older" / name).read_bytes() == (tmp_path / "newer" / name).read_bytes()
    assert "needs them upright" in curate(*student, "--no-aligned", "--out", tmp_path / "refused", status=2)


def test_a_student_that_is_its_own_teacher_starts_with_the_right_answers():
    """So both see the same view, and the teacher's embeddings are turned back to the student's directions."""
    settings = with_default_recipe(TrainSettings(inputs="unused", init="shipped-small", teacher="shipped-small"))
    canvas = resize(ear(1), *Canvas.of(settings).size)
    sample = {"canvas": canvas, "height": np.float32(90), "aspect_ratio": np.float32(1.6)}
    net = start_from(settings.init, settings.architecture)[0]
    objective = DistillationObjective(net, settings, lambda _: sample, sample_count=256, is_trained_on_ears=True)
    objective.begin()
    assert objective.eval()(default_collate([sample] * 8), 0)["distance"] < 1e-3
    assert not any(name.startswith("teacher") for name in objective.state_dict())
