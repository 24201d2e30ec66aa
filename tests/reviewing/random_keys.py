"""Press random keys in One by one, and check the decisions file against what was on screen at each key."""

import random
from typing import NamedTuple

KEYS = ["k", "x", "x", "l", "r", "Enter", "u", "u", "b", "b", "n"]
CELLS_OF_KEY = {"k": ("keep", ""), "x": ("reject", ""), "l": ("", "left"), "r": ("", "right")}
MAX_SAVE_DELAY_MS = 1000
MAX_PAUSE_MS = 300


class Standing(NamedTuple):
    """What has been decided about an ear."""

    decision: str = ""
    side: str = ""

    def after(self, decision, side):
        return Standing(decision or self.decision, side or self.side)


def press_random_keys(tabs, count, seed):
    """Press `count` keys at random in these tabs, wait for their saves, and return each tab's record of its keys."""
    rng = random.Random(seed)
    for tab in tabs:
        delays = [MAX_SAVE_DELAY_MS * rng.random() ** 2 for _ in range(count)]
        tab.page.evaluate("(delays) => Object.assign(probe, { delays, keys: [] })", delays)
    for _ in range(count):
        tab, key = rng.choice(tabs), rng.choice(KEYS)
        if key == "u" and not tab.page.evaluate("probe.undoable()"):
            key = "b"  # U would reach an action of an earlier test
        tab.press(key)
        tab.page.wait_for_timeout(MAX_PAUSE_MS * rng.random() ** 2)
    for tab in tabs:
        tab.saved()
        tab.page.evaluate("probe.delays = []")
    return [tab.page.evaluate("probe.keys") for tab in tabs]


def applied(keys):
    """Return the applied keys that decide or undo. Check that the screen showed each key as applied or as refused."""
    found = []
    for press in keys:
        key, before, after = press["key"], press["before"], press["after"]
        if key in "bn" and after["ear"] != before["ear"]:
            continue
        if after["unsaved"] == before["unsaved"] + 1:
            assert key == "u" or before["has_crop"]
            found.append(press)
        else:
            assert after["ear"] == before["ear"]
            assert f" {key.capitalize()}. " in after["alert"], press
    return found


def standings(lines):
    """Return the standing of each decided ear after these lines of the decisions file."""
    decided = {}
    for ear_id, decision, side in lines:
        decided[ear_id] = None if decision == "undo" else (decided.get(ear_id) or Standing()).after(decision, side)
    return decided


def meant(presses, earlier, ears):
    """Return the standing that one tab's applied keys ask for, for each of their ears, as the manual describes it."""
    wanted, history = {}, []
    for press in presses:
        key, ear_id = press["key"], press["before"]["ear"]
        if key == "u" and "Clear" not in press["before"]["undo"]:
            ear_id, standing = history.pop()
            assert press["after"]["ear"] == ear_id
            wanted[ear_id] = standing
            continue
        standing = wanted.get(ear_id, earlier.get(ear_id))
        history.append((ear_id, standing))
        standing = standing or Standing()
        cells = CELLS_OF_KEY.get(key, (standing.decision or confirmation(ears.loc[ear_id]), ""))
        wanted[ear_id] = None if key == "u" else standing.after(*cells)
    return wanted


def confirmation(ear):
    """Return the decision that Enter records on an ear without one."""
    return "keep" if ear.kept else "reject" if ear.reason in ("ear_score", "owner", "identity", "conflict") else ""


def not_saved(tab):
    """Go to each ear of which the bar says that a key was not saved, and yield its id."""
    while "Not saved" in tab.bar.inner_text():
        tab.click("Show")
        yield tab.ear()


def check(keys_by_tab, earlier_lines, lines, ears, refused=frozenset()):
    """Check that the new lines are what the keys meant, apart from the `refused` ears.

    Only an ear that another tab may have decided can be refused.
    """
    earlier, now, new_lines = standings(earlier_lines), standings(lines), lines[len(earlier_lines) :]
    presses_by_tab = [applied(keys) for keys in keys_by_tab]
    wanted_by_tab = [meant(presses, earlier, ears) for presses in presses_by_tab]
    touched = [ear_id for wanted in wanted_by_tab for ear_id in wanted]
    contested = {ear_id for ear_id in touched if touched.count(ear_id) > 1}
    assert {ear_id for ear_id, _, _ in new_lines} <= set(touched)
    assert refused <= contested | earlier.keys()

    def effect(ear_id, standing):
        return standing and standing._replace(side=standing.side or ears.model_side[ear_id])

    for presses, wanted in zip(presses_by_tab, wanted_by_tab, strict=True):
        assert len(presses) > 3
        later_lines = iter(new_lines)
        for press in presses:
            if press["key"] in CELLS_OF_KEY:
                assert (press["before"]["ear"], *CELLS_OF_KEY[press["key"]]) in later_lines, press
        for ear_id in wanted.keys() - contested - refused:
            assert effect(ear_id, now.get(ear_id)) == effect(ear_id, wanted[ear_id])
