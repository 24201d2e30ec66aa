import ast
import hashlib
import re

from curate.engine.job import MEASURE_VERSION
from curate.inference.embedder import EMBED_VERSION
from tests.kit import CLONE

MEASURING = [
    *(f"curation/{name}.py" for name in ("align", "crops", "geometry", "heads", "masks")),
    *(f"inference/{name}.py" for name in ("aligner", "classify", "detect", "detect_detectron2", "measure", "models")),
    *(f"inference/{name}.py" for name in ("inspection", "search", "views")),
    *(f"nets/{name}.py" for name in ("compiled", "crop_nets", "eager", "layers", "mask_rcnn")),
    "files/pixels.py",
    "runs/shard_rows.py",
]
HASHING = ("curation/duplicates.py", ["thumbnail", "perceptual_hash"])
KNOWN = (2, "bf76fea42547f0fb")
EMBEDDING = ["curation/prepare.py", "curation/vectors.py", "inference/embedder.py"]
KNOWN_EMBEDDING = (1, "56fd606b03046210")


def statements(path, only=None):
    """A module's code without its imports, comments, docstrings and layout."""
    tree = ast.parse((CLONE / "curate" / path).read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
    code = [node for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom)]
    chosen = [node for node in code if only is None or getattr(node, "name", "") in only]
    return [re.sub("[\"']", "", ast.unparse(node)) for node in chosen]  # quotes vary with Python's version


def test_the_code_that_measures_has_not_changed_unnoticed():
    code = [statements(path) for path in MEASURING] + statements(*HASHING)
    assert (MEASURE_VERSION, hashlib.sha256(repr(code).encode()).hexdigest()[:16]) == KNOWN, (
        "The code that measures has changed. If a measurement can differ, raise MEASURE_VERSION, or old shards "
        "will pass for new ones. Then put the new pair into KNOWN."
    )


def test_the_code_that_embeds_has_not_changed_unnoticed():
    digest = hashlib.sha256(repr([statements(path) for path in EMBEDDING]).encode()).hexdigest()[:16]
    assert (EMBED_VERSION, digest) == KNOWN_EMBEDDING, (
        "If a result can differ, raise EMBED_VERSION. Then put the pair here."
    )
