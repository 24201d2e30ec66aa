"""The App's buttons. FiftyOne's server loads this folder as a plugin."""

from typing import Any

from fiftyone import operators
from fiftyone.operators import types

from curate.reviewing.recording import WORDS, record


class _Decision(operators.Operator):
    word: str

    @property
    def config(self) -> operators.OperatorConfig:
        return operators.OperatorConfig(name=self.word, label=f"{self.word.title()} (selected ears)")

    def resolve_placement(self, ctx: Any) -> types.Placement:
        return types.Placement(types.Places.SAMPLES_GRID_ACTIONS, types.Button(label=self.word.title(), prompt=False))

    def execute(self, ctx: Any) -> None:
        if ctx.selected_labels:
            groups = [
                [ear_id]
                for ear_id in ctx.dataset.select_labels(ctx.selected_labels).values(
                    "ears.detections.ear_id", unwind=True
                )
            ]
        else:
            chosen = ctx.view.select([ctx.current_sample] if ctx.current_sample else ctx.selected)
            is_patches = chosen._is_patches
            groups = [
                [ids] if is_patches else ids
                for ids in chosen.values("ears.ear_id" if is_patches else "ears.detections.ear_id")
            ]
        if not groups:
            ctx.ops.notify("Select some ears first.", variant="warning")
        elif self.word in ("left", "right") and max(map(len, groups)) > 1:
            ctx.ops.notify("That photo has several ears: select one box in it, or its crop.", variant="warning")
        else:
            count = record(ctx.dataset, [ear_id for group in groups for ear_id in group], self.word)
            ctx.ops.notify(f"Saved: {self.word}, {count} ear{'s' * (count != 1)}.", variant="success")
            ctx.ops.clear_selected_samples()
            ctx.ops.clear_selected_labels()
            ctx.ops.reload_dataset()


def register(plugin: Any) -> None:
    for word in WORDS:
        plugin.register(type(word.title(), (_Decision,), {"word": word}))
