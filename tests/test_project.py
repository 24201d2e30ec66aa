import importlib
import json
import re
import shutil
import subprocess
import sys

import pytest

from curate import EarModel, find_ears
from curate.__main__ import COMMANDS
from curate.engine.export_settings import ExportSettings
from curate.engine.settings import BuildSettings
from curate.nets import zoo
from curate.options import read_recipe, validate
from curate.runs import schema
from curate.runs.reasons import REASONS
from curate.training.fit_settings import FitSettings
from curate.training.recogniser.default_recipe import with_default_recipe
from curate.training.train_settings import TrainSettings
from tests.kit import CLONE, curate, ears_of, face, files_of, save

KINDS = {
    "detect": "detector",
    "ear-classifier": "ear-classifier",
    "side": "side",
    "aligner": "aligner",
    "quality": "quality",
    "yaw": "yaw",
}
RECIPES = sorted([*CLONE.glob("pipelines/*.toml"), *CLONE.glob("models/*/*.toml")])


@pytest.mark.parametrize("command", COMMANDS)
def test_help_loads_no_heavy_library(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "curate", command, "--help"],
        capture_output=True,
        text=True,
        cwd=CLONE,
    )
    assert f"usage: curate {command}" in done.stdout
    assert not re.search(r"\| +(torch|numpy|pandas|dask|fiftyone)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_recipe_is_valid(path):
    recipe = read_recipe(path)
    if "cells" in recipe:
        assert curate("experiment", path, "--check").count("seed 0") == len(recipe["cells"])
    elif "sets" in recipe:
        (kind,) = (kind for word, kind in KINDS.items() if word in f"{path.parent.name}/{path.stem}")
        assert len(validate(FitSettings, recipe | {"kind": kind, "out": "unused"}).sets) == len(recipe["sets"]) > 0
        if kind not in ("quality", "yaw") and recipe.get("backend") != "detectron2":
            assert list(zoo.create(kind, recipe.get("backbone", "mobilenet")).parameters())
    elif "authors" in recipe:
        assert validate(ExportSettings, recipe | {"run": "unused", "out": "unused"}).licence == "CC-BY-NC-4.0"
    elif "source" in recipe:
        cleaning = dict.fromkeys(["ownership", "duplicates", "identity", "spread_views"], path.stem != "vggface-ear")
        cleaning |= {"min_train_ears": 250, "min_test_ears": 150} if path.stem == "vggface-ear" else {}
        assert validate(BuildSettings, recipe).rules == BuildSettings(**cleaning).rules
    else:
        settings = with_default_recipe(validate(TrainSettings, recipe | {"inputs": ["unused"]}))
        unset = TrainSettings.model_fields.keys() - recipe.keys() - {"inputs"}
        assert [name for name in unset if getattr(settings, name) != TrainSettings.model_fields[name].default] == []


def test_the_slurm_recipe_makes_a_job_script():
    from dask_jobqueue.slurm import SLURMJob

    options = validate(BuildSettings, read_recipe(CLONE / "pipelines/slurm.toml")).slurm.options
    assert "--nthreads 1" in SLURMJob("tcp://127.0.0.1:1", **options).job_script()


def test_the_annotation_format_is_described_as_the_code_has_it():
    described = json.loads((CLONE / "annotations/schema.json").read_text())
    dictionary = (CLONE / "annotations/README.md").read_text()
    assert described["format_version"] == schema.FORMAT_VERSION
    assert described["release_columns"] == schema.RELEASE_COLUMNS
    assert described["reasons"] == list(REASONS)
    for name, table in (("images", schema.IMAGES), ("ears", schema.EARS)):
        assert list(described[name].items()) == [(field.name, str(field.type)) for field in table]
    assert [
        name for name in (*schema.IMAGES.names, *schema.EARS.names, *REASONS) if f"`{name}`" not in dictionary
    ] == []


def test_the_docs_name_only_options_and_files_that_exist():
    helps = "".join(
        subprocess.run(
            [sys.executable, "-m", "curate", name, "--help"], capture_output=True, text=True, cwd=CLONE
        ).stdout
        for name in COMMANDS
    )
    of_other_tools = {
        "--no-deps",
        "--nproc-per-node",
        "--nnodes",
        "--rdzv-endpoint",
        "--rdzv-backend",
        "--nthreads",
        "--nworkers",
        "--logdir",
    }
    for page in [
        CLONE / "README.md",
        *CLONE.glob("docs/*.md"),
        *CLONE.glob("models/**/*.md"),
        *CLONE.glob("pipelines/*.md"),
    ]:
        text = page.read_text()
        assert (
            set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text)) - set(re.findall(r"--[a-z-]+", helps)) <= of_other_tools
        ), page
        for target, anchor in re.findall(r"]\((?!http)([^)#]*)#([^)]+)\)", text):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target if target else page).read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                page,
                anchor,
            )
        assert [link for link in re.findall(r"]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == [], (
            page
        )


def test_the_names_of_the_last_manual_are_still_in_their_modules():
    homes = {
        "engine.building": "build",
        "engine.settings": "BuildSettings",
        "engine.exporting": "export",
        "engine.export_settings": "ExportSettings",
        "reviewing.session": "review",
        "training.recognition": "train_recogniser",
        "training.experiments": "run_experiment",
        "training.fitting": "fit",
        "evaluation.verification": "verify",
        "evaluation.settings": "VerifySettings",
        "evaluation.shared_people": "find_shared_people",
        "evaluation.ear_model": "EarModel",
        "assessment.cards": "assess",
        "assessment.speed": "benchmark",
        "curation.prepare": "turn_upright",
    }
    for module, name in homes.items():
        assert getattr(importlib.import_module(f"curate.{module}"), name).__module__ == f"curate.{module}"


def test_the_shipped_models_are_small():
    sizes = {folder.name: sum(map(len, files_of(folder).values())) for folder in CLONE.glob("models/*/")}
    assert sizes.pop("shipped") < 55e6
    assert sum(sizes.values()) < 30e6
    small = EarModel("shipped-small")
    assert sum(parameter.numel() for parameter in small.net.parameters()) <= 2e6
    assert small.embed(find_ears(face())[:1]).shape == (1, 128)


def test_the_wheel_builds_compares_and_trains_offline_outside_the_clone(tmp_path):
    for name in ("curate", "models", "pipelines", "annotations"):
        shutil.copytree(CLONE / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CLONE / name, tmp_path / "source")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "site", tmp_path / "source"],
        check=True,
    )
    shutil.rmtree(tmp_path / "source")
    assert {path.name for path in (tmp_path / "site").iterdir() if "-" not in path.name} == {
        "bin",
        "curate",
        "curate_models",
        "curate_pipelines",
        "curate_annotations",
    }
    for name in (
        "reviewing/plugins/review/fiftyone.yml",
        "reports/templates/sorting.js",
        "releases/dataset_card.md",
        "reports/templates/verification.html",
        "py.typed",
    ):
        assert (tmp_path / "site/curate" / name).exists()
    assert (tmp_path / "site/bin/earcurate").exists()
    subprocess.run(
        [sys.executable, "-m", "curate.build", "--source", "demo", "--workers", "1"],
        check=True,
        cwd=tmp_path / "site",
        env={"PYTHONPATH": str(tmp_path / "site")},
    )
    assert ears_of(tmp_path / "site/runs/demo").kept.any()

    for number, crop in enumerate(ear.crop for ear in find_ears(face()) for _ in range(2)):
        save(crop[number:], tmp_path / f"ears/{number % 2}/{number}.png")
    script = (
        "import curate; assert 'site' in curate.__file__; "
        "print(curate.EarModel().compare('../ears/0/0.png', '../ears/1/1.png')); "
        "curate.train_recogniser(curate.TrainSettings(inputs='../ears', out='../model', steps=1, batch_size=2))"
    )
    offline = {"PYTHONPATH": str(tmp_path / "site"), "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no-cache")}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "site", env=offline, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert float(done.stdout) > 0.8
    assert (tmp_path / "model/weights.safetensors").exists()
