import json
import logging
import re
import shutil
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from curate import TrainSettings, find_ears, train_recogniser
from curate.curation.prepare import to_size
from curate.evaluation.ear_model import EarModel
from curate.options import parse
from curate.training import training_log
from curate.training.placement import Placement
from curate.training.recogniser.default_recipe import with_batch_for, with_default_recipe
from curate.training.recogniser.identity_loss import add_margin
from tests.kit import CLONE, curate, ear_crop, ears_of, face, free_port, save, started, wait_for, with_gpu

TINY = (
    "--backbone",
    "test_resnet",
    "--init",
    "scratch",
    "--size",
    "48x32",
    "--batch-size",
    8,
    "--validation-subjects",
    0.34,
)


@pytest.fixture(scope="module")
def model(finished, tmp_path_factory):
    out = tmp_path_factory.mktemp("model") / "model"
    printed = curate(
        "train", finished, "--out", out, *TINY, "--steps", 12, "--classes", "subject-side", "--device", "cpu"
    )
    assert "pipelines/arcface-cpu.toml" in printed
    assert "in 8 classes; 2 subjects held out" in printed
    assert f"Next: curate verify {out} --dataset test={finished}" in printed
    assert not torch.backends.cudnn.benchmark
    return out


def test_the_model_folder_holds_its_preprocessing_and_no_crops(model):
    assert {path.name for path in model.iterdir()} >= {"weights.safetensors", "config.json", "aligner", "tensorboard"}
    assert not (model / "crops").exists()
    assert str(model.parent) not in (model / "config.json").read_text()


def test_a_recogniser_learns_real_people_and_not_shuffled_labels(data, tmp_path):
    rows = []
    for photo in sorted(data.glob("london/*/*_left_profile.jpg"))[:48]:
        for ear in find_ears(photo, search_size=256)[:1]:
            rows.append({"path": save(ear.crop, tmp_path / f"{len(rows)}.png"), "subject": photo.parent.name})
    ears = pd.DataFrame(rows)  # two photos of each person: one to learn from, one to be recognised in
    options = ("--backbone", "test_resnet", "--init", "scratch", "--size", "48x32", "--pooling", "grid", "--steps", 150)
    options += ("--learning-rate", 2e-3, "--head-rate", 1, "--validation-per-class", 1, "--validation-subjects", 0)
    options += ("--batch-size", 16, "--validations", 1)
    accuracy = {}
    for name, subjects in {"true": ears.subject, "shuffled": ears.subject.sample(frac=1, random_state=0).array}.items():
        ears.assign(subject=subjects).to_csv(tmp_path / f"{name}.csv", index=False)
        curate("train", tmp_path / f"{name}.csv", *options, "--out", tmp_path / name)
        accuracy[name] = json.loads((tmp_path / name / "validation.json").read_text())["validation_accuracy"]
    assert accuracy["true"] > 0.35  # a guess is right for one person in 24
    assert accuracy["shuffled"] < 0.15


def test_the_api_and_onnx(model, tmp_path):
    recogniser, ear = EarModel(model, "cpu", align=False), face()[130:210, 250:300][:48, :32]
    assert recogniser.compare(ear, ear[:, ::-1].copy()) == pytest.approx(1, abs=1e-5)
    assert recogniser.compare(ear, ear_crop()) < 0.9999
    recogniser.export_onnx(tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"pixels": to_size(ear_crop(), recogniser.size, recogniser.padding)[None]}
    )
    assert found.shape == (1, 512)
    assert np.allclose(found, recogniser.embed([ear_crop()]), atol=1e-4)


def test_awe_and_ami(model, data, tmp_path):
    printed = curate(
        "verify",
        model,
        "--dataset",
        f"awe={data}/awe",
        "--dataset",
        f"ami={data}/ami",
        "--out",
        tmp_path / "out",
        "--no-report",
        "--no-quality",
    )
    results = pd.read_csv(tmp_path / "out/results.csv").set_index(["dataset", "protocol"])
    assert results.loc["awe", ["genuine", "impostor"]].to_numpy().tolist() == [
        [2028, 247_353],
        [2463, 246_657],
        [4491, 494_010],
    ]
    assert results.loc["ami", "genuine"].tolist() == [1500, 600, 2100]
    assert results.cross_dataset.all()
    assert "1 missing or unreadable" in printed
    assert pd.read_csv(tmp_path / "out/unread.csv").to_numpy().tolist() == [
        ["awe", f"{data}/awe/034/05.png", "missing"]
    ]
    embeddings = pd.read_parquet(tmp_path / "out/embeddings/awe.parquet")
    assert np.allclose(embeddings.embedding[0], EarModel(model).embed([embeddings.path[0]])[0], atol=1e-3)
    assert set(pd.read_csv(tmp_path / "out/groups.csv").attribute) == {"gender", "ethnicity"}


def test_shared_images_subjects_and_sources_are_not_called_cross_dataset(model, finished, tmp_path):
    curate("export", finished, "--format", "imagefolder", "--out", tmp_path / "crops")
    for old, new in (("007", "x"), ("NA", "y")):
        shutil.copytree(tmp_path / "crops/train" / old, tmp_path / "renamed" / new)
    for old, new in (("n000003", "n000001"), ("n000004", "z")):
        shutil.copytree(tmp_path / "crops/test" / old, tmp_path / "same-person" / new)
    sets = [f"renamed={tmp_path}/renamed", f"person={tmp_path}/same-person", f"own={finished}"]
    printed = curate(
        "verify",
        model,
        *(item for each in sets for item in ("--dataset", each)),
        "--out",
        tmp_path / "out",
        "--no-report",
    )
    shared = pd.read_csv(tmp_path / "out/results.csv").groupby("dataset").shared_with_training.first()
    assert shared["renamed"] == f"{len(list((tmp_path / 'renamed').rglob('*.png')))} images"
    assert "1 subject" in shared["person"]
    assert "the source of their photos" in shared["own"]
    assert printed.count("NOT cross-dataset") == 3


def test_a_killed_training_resumes_to_the_same_weights(finished, tmp_path):
    options = (finished, *TINY, "--steps", 60, "--validations", 10, "--device", "cpu")
    with started("curate.train", *options, "--out", tmp_path / "killed"):
        wait_for((tmp_path / "killed/checkpoint.pt").exists)
    assert not (tmp_path / "killed/config.json").exists()
    assert "other settings or data" in curate("train", *options, "--seed", 1, "--out", tmp_path / "killed", status=2)
    assert "resuming after step" in curate("train", *options, "--out", tmp_path / "killed")
    curate("train", *options, "--out", tmp_path / "whole")
    torch.testing.assert_close(*(load_file(tmp_path / name / "weights.safetensors") for name in ("killed", "whole")))


def test_two_processes_train_one_model(finished, tmp_path):
    options = (finished, *TINY, "--steps", 4, "--device", "cpu")
    printed = in_two_processes("-m", "curate.train", *options, "--out", tmp_path / "two")
    assert "processes: 2" in printed
    assert printed.count("step 4/4  loss") == 1
    assert EarModel(tmp_path / "two").embed([ear_crop()]).shape == (1, 512)


LINE_FIT = """
import sys, pathlib, torch
from curate.training.loop import Objective, Schedule, train

class Line(Objective):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(3))

    def forward(self, batch, progress):
        return {"error": ((batch["x"] @ self.weights - 1) ** 2).mean()}

line, schedule = Line(), Schedule(steps=5, batch_size=4, learning_rate=0.1, optimizer="sgd", device="cpu")
if train(line, lambda rng: {"x": rng.random(3, "float32")}, schedule, pathlib.Path(sys.argv[1]), "line"):
    print(line.weights.tolist())
"""


def test_two_processes_reach_the_weights_of_one(tmp_path):
    (tmp_path / "line.py").write_text(LINE_FIT)
    with started("line", tmp_path / "one", env={"PYTHONPATH": str(tmp_path)}) as alone:
        one = json.loads(alone.communicate(timeout=240)[0].splitlines()[-1])
    printed = in_two_processes(tmp_path / "line.py", tmp_path / "two")
    (two,) = (json.loads(line) for line in printed.splitlines() if line.startswith("[0."))
    assert two == pytest.approx(one, abs=1e-6)


def in_two_processes(*arguments):
    launch = ("--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port())
    with started("torch.distributed.run", *launch, *arguments, env={"GLOO_SOCKET_IFNAME": "lo"}) as job:
        printed = job.communicate(timeout=240)[0]
    assert job.returncode == 0, printed
    return printed


def test_python_takes_the_recipe_that_the_command_takes(model, finished, tmp_path):
    small = {"backbone": "test_resnet", "init": "scratch", "size": "48x32", "batch_size": 8, "steps": 12}
    more = {"validation_subjects": 0.34, "classes": "subject-side", "device": "cpu"}
    train_recogniser(TrainSettings(inputs=[str(finished)], out=tmp_path / "model", **small, **more))
    assert (tmp_path / "model/config.json").read_text() == (model / "config.json").read_text()


def test_a_recipe_overrides_the_default_recipe_as_an_option_does(tmp_path):
    (tmp_path / "one.toml").write_text("epochs = 2")
    (tmp_path / "plain.toml").write_text('epochs = 2\ndefaults = "plain"')
    by_option, by_recipe, plain = (
        with_default_recipe(parse(TrainSettings, "train", ["run", *map(str, options)], positional=["inputs"]))
        for options in (["--epochs", 2], ["--config", tmp_path / "one.toml"], ["--config", tmp_path / "plain.toml"])
    )
    assert by_recipe == by_option
    assert (by_recipe.init, by_recipe.optimizer, by_recipe.epochs) == ("shipped", "adamw", 2)
    assert (plain.backbone, plain.optimizer, plain.epochs) == ("iresnet100", "sgd", 2)


def test_a_nan_loss_stops_training(finished, tmp_path):
    message = curate(
        "train", finished, *TINY, "--steps", 20, "--learning-rate", 1e30, "--out", tmp_path / "model", status=1
    )
    assert "NaN" in message
    assert not (tmp_path / "model/config.json").exists()


def test_a_collapse_is_a_failure_and_the_folder_takes_a_lower_rate(finished, tmp_path):
    out = tmp_path / "model"
    train = ("train", finished, "--init", "shipped-small", "--steps", 6, "--batch-size", 8, "--validations", 1)
    message = curate(*train, "--learning-rate", 0.1, "--out", out, status=1)
    assert "collapsed" in message
    assert "--learning-rate well below 0.1" in message
    assert not {"config.json", "weights.safetensors", "crops"} & {path.name for path in out.iterdir()}

    curate(*train, "--out", out)
    before, after = (load_file(folder / "weights.safetensors") for folder in (CLONE / "models/shipped-small", out))
    statistics = [name for name in before if name.startswith("net.body.") and "running" in name]
    assert len(statistics) > 50
    assert all(torch.allclose(before[name], after[name]) for name in statistics)
    assert "choose another --out" in curate(*train, "--learning-rate", 0.1, "--out", out, status=2)
    assert torch.equal(load_file(out / "weights.safetensors")["net.head.2.weight"], after["net.head.2.weight"])


def test_decisions_and_exclusions_reach_training(run, model, tmp_path):
    (run / "exclude.txt").write_text("007\nNA\n")
    left = (ears_of(run).query("kept and split == 'train'").folder.isin(["007", "NA"]) == 0).sum()
    options = (
        "--steps",
        1,
        "--init",
        model,
        "--freeze",
        2,
        "--validation-per-class",
        2,
        "--balance",
        5,
        "--loss",
        "softmax",
    )
    printed = curate("train", run, *TINY, *options, "--out", tmp_path / "second")
    assert f"preparing {left} ears of 4 subjects" in printed
    assert "start fresh: none" in printed
    assert "validation_accuracy" in printed
    before, after = (load_file(folder / "weights.safetensors") for folder in (model, tmp_path / "second"))
    assert torch.equal(before["net.body.conv1.0.weight"], after["net.body.conv1.0.weight"])
    assert not torch.equal(before["net.head.2.weight"], after["net.head.2.weight"])


def test_the_margin_lowers_only_the_own_class_and_keeps_order():
    cosines = torch.stack([torch.linspace(-1, 1, 101), torch.zeros(101)], 1)
    found = add_margin(cosines, torch.zeros(101, dtype=torch.long), 0.5)
    assert found[50].tolist() == pytest.approx([-np.sin(0.5), 0])
    assert (found[:, 0].diff() > 0).all()


def test_an_experiment_shares_models_and_resumes(finished, tmp_path):
    (tmp_path / "table.toml").write_text(f"""
        base = "{CLONE}/pipelines/arcface-small.toml"
        seeds = [0, 1]
        verify = {{ dataset = ["own={{runs}}/run"] }}
        cells = [{{ name = "plain" }}, {{ name = "turned", verify = {{ align = true }} }}]
        [train]
        inputs = ["{{runs}}/run"]
        backbone = "test_resnet"
        init = "scratch"
        size = "48x32"
        steps = 2
        aligned = false
    """)
    command = ("experiment", tmp_path / "table.toml", "--runs", finished.parent, "--out", tmp_path / "out")
    first = curate(*command)
    assert first.count("step 2/2  loss") == 2
    scores = pd.read_csv(tmp_path / "out/trials.csv").query("cell == 'turned' and protocol == 'same_side'").auc
    assert f"{scores.mean():.3f} ± {scores.std():.3f} *" in first
    again = curate(*command)
    assert "loss" not in again
    assert first.endswith(again.split("seed 1\n")[-1])


def test_the_time_left_leaves_out_a_slow_start(tmp_path, monkeypatch, caplog):
    now = [0.0]
    monkeypatch.setattr(training_log, "time", SimpleNamespace(monotonic=lambda: now[0]))
    progress = training_log.TrainingLog(tmp_path, start=0, steps=607)
    with caplog.at_level(logging.INFO, "curate"):
        for step, seconds in enumerate([40, 8, 1, 1, 1, 1, 1], 1):
            now[0] += seconds
            progress.losses(step, {"error": torch.tensor(1.0)})
    progress.close()
    assert caplog.messages == ["step 1/607  loss: error 1.0000", "step 7/607  loss: error 1.0000  (10.0 min left)"]


@pytest.mark.parametrize(
    ("ears", "given", "batch_size", "learning_rate"),
    [
        (600, {}, 32, 1e-5),
        (7000, {}, 128, 2e-5),
        (1_600_000, {}, 256, 2.83e-5),
        (1_600_000, {"learning_rate": 1e-4}, 256, 1e-4),
        (1_600_000, {"batch_size": 16}, 16, 1e-5),
        (1_600_000, {"steps": 50}, 32, 1e-5),
    ],
)
def test_the_default_batch_grows_with_the_ears(ears, given, batch_size, learning_rate):
    settings = with_batch_for(ears, with_default_recipe(TrainSettings(inputs="run", **given)), given)
    assert (settings.batch_size, settings.learning_rate) == pytest.approx((batch_size, learning_rate), rel=0.01)


def test_one_process_trains_in_one_precision_and_then_in_another(finished, tmp_path, monkeypatch):
    for precision in (torch.float32, torch.bfloat16, torch.float16):
        placement = Placement(torch.device("cpu"), precision, rank=0, processes=1)
        monkeypatch.setattr(Placement, "choose", lambda *_, chosen=placement: chosen)
        name = str(precision).removeprefix("torch.")
        assert f"cpu in {name}" in curate("train", finished, *TINY, "--steps", 3, "--out", tmp_path / name)
        assert np.isfinite(EarModel(tmp_path / name).embed([ear_crop()])).all()


TRAIN_THRICE = """
import logging, sys, curate
from tests.kit import ear_crop
logging.basicConfig(level=logging.INFO)
run, out = sys.argv[1:]
small = dict(backbone="test_resnet", init="scratch", size="48x32")
for name, more in dict(papers=dict(backbone="iresnet100"), cpu=small | dict(device="cpu"), default={}).items():
    curate.train_recogniser(curate.TrainSettings(inputs=run, out=f"{out}/{name}", steps=10, batch_size=16, **more))
on_gpu, on_cpu = (curate.EarModel(f"{out}/default", device).embed([ear_crop()])[0] for device in ("cuda", "cpu"))
assert on_gpu @ on_cpu > 0.9999
"""


@pytest.mark.gpu
def test_one_process_trains_on_a_gpu_then_on_the_cpu_and_then_on_the_gpu_again(finished, tmp_path):
    printed = with_gpu(TRAIN_THRICE, finished, tmp_path)
    assert "arcface-gpu.toml" in printed
    assert re.findall(r"training on (cuda|cpu)", printed) == ["cuda", "cpu", "cuda"]
