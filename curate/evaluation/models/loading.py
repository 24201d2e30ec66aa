"""Load whatever a user names as a model, with its size and the record of its training data."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from curate.curation.align import Alignment, upright
from curate.ear_sets.resolving import name_and_place
from curate.errors import InputError
from curate.evaluation.ear_model import EarModel
from curate.evaluation.models.embedding_file import EmbeddingFile
from curate.evaluation.models.onnx_model import OnnxModel
from curate.evaluation.models.timm_model import TimmModel
from curate.evaluation.provenance import Provenance, Search, searches_of
from curate.evaluation.settings import TIMM, ModelOptions
from curate.files.location import printable
from curate.nets.folder import WEIGHTS, ModelFolder

Embed = Callable[[Sequence[np.ndarray], Sequence[Alignment]], Any]  # bare crops, and their alignments if it aligns


@dataclass(frozen=True)
class Model:
    """A model that `verify` can score, of any kind. A field is None where its value is not known."""

    name: str
    description: str
    embed: Embed | EmbeddingFile
    aligner: ModelFolder | None = None  # None if it takes the ears as they are
    trained_on: Provenance | None = None
    searches: Sequence[Search] = ()
    parameters: int | None = None
    file_bytes: int | None = None


class _NamedModel(NamedTuple):
    name: str | None  # None if the user gave none
    model: Any


def load_models(models: Sequence[Any], settings: ModelOptions, out: Path | None = None) -> list[Model]:
    """Load the models, each under a name of its own. None of their files may lie in the folder `out`."""
    named = list(map(_named, models))
    usual = [name or _usual_name(model) for name, model in named]
    names = [
        printable(str(model)) if isinstance(model, str) and not given and usual.count(name) > 1 else name
        for (given, model), name in zip(named, usual, strict=True)
    ]
    folders = [as_file_name(name).lower() for name in names]
    if twice := next((name for name, folder in zip(names, folders, strict=True) if folders.count(folder) > 1), None):
        raise InputError(f"two models are named {twice}; give each its own NAME=MODEL")
    return [replace(_load(model, settings, out), name=name) for (_, model), name in zip(named, names, strict=True)]


def as_file_name(name: str) -> str:
    """Return a model's name with only the characters that are safe in a file name."""
    return "".join(letter if letter.isalnum() or letter in "._+-" else "-" for letter in name).strip(".-") or "model"


def _named(model: Any) -> _NamedModel:
    """Split NAME=MODEL, or a tuple of a name and a model, into its two parts."""
    if isinstance(model, tuple):
        name, given = model[0], model[1]
        return _NamedModel(name, os.fspath(given) if isinstance(given, os.PathLike) else given)
    if isinstance(model, str):
        return _NamedModel(*name_and_place(model))
    return _NamedModel(None, model)


def _usual_name(model: Any) -> str:
    """Return the name for a model that the user has not named."""
    if isinstance(model, EarModel):
        return printable(model.folder.path.name)
    if isinstance(model, str):
        return model if model.startswith(TIMM) else printable(Path(os.path.abspath(model)).name)
    return getattr(model, "__name__", type(model).__name__).strip("<>")


def _load(model: Any, settings: ModelOptions, out: Path | None) -> Model:
    """Load one model of any kind. Its name is left empty."""
    if isinstance(model, EarModel):
        if settings.align not in (None, model.aligned) or settings.feature_layer:
            raise InputError("give align and feature_layer to the EarModel itself")
        return _of_folder(model)
    if callable(model):
        return _of_function("a Python function", model, bool(settings.align))
    if not isinstance(model, str):
        raise InputError(f"a model is a name, a path or a function, not {type(model).__name__}")
    if model.startswith(TIMM):
        network = TimmModel(model.removeprefix(TIMM), settings.shape, settings.device)
        outside = _of_function(network.description, network, bool(settings.align))
        return replace(outside, parameters=network.parameters, file_bytes=network.file_bytes)
    path = Path(model).expanduser()
    if path.suffix.lower() in (".parquet", ".onnx") and not path.is_dir():
        _check_file(path, out)
        if path.suffix.lower() == ".onnx":
            return _of_graph(OnnxModel(path, settings.shape), settings.align)
        return Model("", f"embeddings from {printable(path.name)}", EmbeddingFile(path))
    if path.is_file():
        raise InputError(f"{model} is not an .onnx graph or a .parquet file of embeddings")
    return _of_folder(EarModel(model, settings.device, settings.align, settings.feature_layer))


def _check_file(path: Path, out: Path | None) -> None:
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    if out and path.resolve().is_relative_to(out.resolve()):
        raise InputError(f"{path} lies in {out}, whose files would be replaced; choose another --out")


def _of_folder(model: EarModel) -> Model:
    height, width = model.size
    weights = model.folder.path / WEIGHTS
    return Model(
        name="",
        description=f"{model.net.architecture.backbone} at {height}×{width}, weights {model.folder.digest()[:16]}",
        embed=model.embed_crops,
        aligner=model.aligner_folder if model.aligned else None,
        trained_on=Provenance.read(model.folder.path),
        searches=searches_of(model.folder),
        parameters=sum(parameter.numel() for parameter in model.net.parameters()),
        file_bytes=weights.stat().st_size,
    )


def _of_graph(graph: OnnxModel, align: bool | None) -> Model:
    """Return an ONNX graph as a model.

    A graph that `curate train` wrote has its aligner and the record of its training beside it.
    """
    aligned, home = graph.preparation.aligned if align is None else align, graph.model_folder
    model = _of_function(graph.description, graph, aligned)
    if home and aligned and graph.preparation.aligned:
        model = replace(model, aligner=ModelFolder.open(home.path / "aligner", "aligner"))
    if home:
        model = replace(model, trained_on=Provenance.read(home.path), searches=searches_of(home))
    return replace(model, parameters=graph.facts.parameters, file_bytes=graph.facts.file_bytes)


def _of_function(description: str, function: Callable[[list[np.ndarray]], Any], aligned: bool) -> Model:
    """Return a function from crops to embeddings as a model. If `aligned`, the shipped aligner turns its crops."""
    aligner = ModelFolder.open(None, "aligner") if aligned else None
    return Model("", description, partial(_call, function), aligner)


def _call(function: Callable[[list[np.ndarray]], Any], crops: Sequence[np.ndarray], known: Sequence[Alignment]) -> Any:
    """Call the function on copies of the crops, so that it cannot change what the next model sees."""
    return function(list(map(upright, crops, known)) if known else [crop.copy() for crop in crops])
