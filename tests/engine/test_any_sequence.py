"""Whatever a user does to a run, in whatever order, the promises about their data hold."""

import itertools
import shutil
import tempfile
from pathlib import Path

import pandas as pd
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from curate.curation.geometry import resize
from tests.kit import curate, ears_of, files_of, images_of, save, variant, worker_in_this_process

RULES = ("--source", "folder", "--test-share", 0.5, "--search-size", 192, "--no-identity")  # everyone has one face
PEOPLE = 4
PHOTOS_EACH = 3
OWN_PICTURE_IN_OTHER_RUN = 99
anything = st.integers(0, 999)


def pick(items, number):
    return sorted(items)[number % len(items)]


class Lab(RuleBasedStateMachine):
    """A run whose photos change, and a second run that has person 0 under another name.

    People and pictures are numbers. The names of folders and files say nothing of them.
    """

    def __init__(self, worker, prepared, scratch):
        super().__init__()
        self.worker, self.prepared, self.folder = worker, prepared, Path(tempfile.mkdtemp(dir=scratch))
        self.run, self.photos, self.other = self.folder / "run", self.folder / "photos", self.folder / "other"
        self.numbers = itertools.count(PEOPLE * PHOTOS_EACH)
        self.person_in = {}  # by folder
        self.picture_in = {}  # by folder and file
        self.removed_people, self.removed_pictures, self.pairs = set(), set(), []
        self.decided = {}  # by folder's person, picture and side
        self.released = {}  # the split of each picture
        self.releases = []

    @initialize(seed=st.integers(1, 9))
    def first_build(self, seed):
        shutil.copytree(self.prepared, self.other)
        self.person_in = {f"p{person}": person for person in range(PEOPLE)}
        for picture in range(PEOPLE * PHOTOS_EACH):
            self._save(f"p{picture // PHOTOS_EACH}", picture)
        self._build("--seed", seed)

    def _save(self, folder, picture, size=360):
        name = f"{len(self.picture_in)}-{next(self.numbers)}.jpg"
        save(resize(variant(picture), size, size), self.photos / folder / name, quality=size // 4)
        self.picture_in[folder, name] = picture

    def _delete(self, folder, name):
        (self.photos / folder / name).unlink()
        return self.picture_in.pop((folder, name))

    def _build(self, *options):
        curate("build", *RULES, "--root", self.photos, "--out", self.run, "--accept-missing", *self.worker, *options)

    def _rename(self, old, new):
        (self.photos / old).rename(self.photos / new)
        self.person_in[new] = self.person_in.pop(old)
        self.picture_in = {(new if at == old else at, name): each for (at, name), each in self.picture_in.items()}

    def _import(self, text):
        (self.folder / "said.csv").write_text(text)
        curate("review", self.run, "--import-csv", self.folder / "said.csv")

    def _remove(self, people):
        """Note these people as removed, with all who are joined to them and all their pictures."""
        self.removed_people |= set(people)
        for _ in self.pairs:
            self.removed_people |= {each for pair in self.pairs if pair & self.removed_people for each in pair}
        self.removed_pictures |= {picture for person, picture in self.had if person in self.removed_people}

    @property
    def folders(self):
        return {folder for folder, _ in self.picture_in}

    @property
    def had(self):
        """Each person with each picture that has ever been in their folder."""
        now = {(self.person_in[folder], picture) for (folder, _), picture in self.picture_in.items()}
        self._had = getattr(self, "_had", set()) | now
        return self._had

    def _identified(self, ears):
        """Return the ears with their `person` and `picture`."""
        people = [self.person_in.get(folder, 0) for folder in ears.folder]
        pictures = [
            int(name.removesuffix(".png")) if folder == "x17" else self.picture_in[folder, name]
            for folder, name in zip(ears.folder, ears.file_img, strict=True)
        ]
        return ears.assign(person=people, picture=pictures)

    @rule(where=anything, copied=st.none() | anything)
    def add_a_photo_or_a_copy(self, where, copied):
        picture = next(self.numbers) + 100 if copied is None else pick(self.had, copied)[1]
        self._save(pick(self.folders, where), picture, size=400)
        self._build()

    @rule(which=anything, how=st.sampled_from(["delete", "rename", "save again"]))
    def change_a_photo(self, which, how):
        folder, name = pick(self.picture_in, which)
        if sum(at == folder for at, _ in self.picture_in) > 2 or how != "delete":
            picture = self._delete(folder, name)
            if how != "delete":
                self._save(folder, picture, size=360 if how == "rename" else 320)
            self._build()

    @rule(which=anything, other=st.none() | anything)
    def rename_a_folder_or_swap_two(self, which, other):
        old, spare = pick(self.folders, which), f"p{next(self.numbers)}"
        swapped = pick(self.folders - {old}, other) if other is not None else None
        self._rename(old, spare)
        if swapped and not self.removed_pictures:  # a line of the exclusion list would take the name's next holder too
            self._rename(swapped, old)
            self._rename(spare, swapped)
        self._build()

    @rule(which=anything, returns=st.booleans())
    def delete_a_folder(self, which, returns):
        folder = pick(self.folders, which)
        if len(self.folders) > 2:
            pictures = [self._delete(at, name) for at, name in list(self.picture_in) if at == folder]
            self._build()
            if returns:
                name = f"p{next(self.numbers)}"
                self.person_in[name] = self.person_in[folder]
                for picture in [*pictures, next(self.numbers) + 100]:
                    self._save(name, picture, size=340)
                self._build()

    @rule(which=anything, is_whole=st.booleans(), quick=st.sampled_from([(), ("--filter-only",)]))
    def exclude(self, which, is_whole, quick):
        folder, name = pick(self.picture_in, which)
        if len(self.removed_people) < 2:
            (self.folder / "request.txt").write_text(folder if is_whole else f"{folder},{name} # asked")
            self._build("--exclude", self.folder / "request.txt", *quick)
            self.removed_pictures.add(self.picture_in[folder, name])
            self._remove([self.person_in[folder]] if is_whole else [])

    @rule(which=anything, word=st.sampled_from(["reject", "reject", "keep"]))
    def decide_on_an_ear(self, which, word):
        ears = self._identified(ears_of(self.run).query("kept"))
        ears = ears[[key not in self.decided for key in zip(ears.person, ears.picture, ears.side, strict=True)]]
        if len(ears):
            ear = ears.iloc[which % len(ears)]
            self._import(f"ear_id,decision\n{ear.ear_id},{word}")
            self.decided[ear.person, ear.picture, ear.side] = word
            table = pd.read_csv(self.run / "decisions.csv", dtype=str)
            table.sort_values("decision").to_csv(self.run / "decisions.csv", index=False)

    @rule(which=anything, other=anything)
    def decide_on_a_pair(self, which, other):
        one = pick(self.folders, which)
        two = pick(self.folders - {one}, other)
        if not self.pairs:
            self._import(f"subject,other,decision\n{one},{two},same")
            self.pairs.append({self.person_in[one], self.person_in[two]})

    @rule(is_joint=st.booleans())
    def release(self, is_joint):
        out = self.folder / f"release-{len(self.releases)}"
        since = ("--since", self.releases[-1]) if self.releases else ()
        curate("export", self.run, *([self.other] if is_joint else []), *since, "--out", out)
        self.releases.append(out)
        ears = pd.concat(pd.read_csv(path, dtype=str) for path in out.glob("automatic/*.csv"))
        ears = self._identified(ears)
        self._check(ears)
        self.released |= dict(zip(ears.picture, ears.split, strict=True))

    @rule(seed=st.integers(10, 19))
    def start_afresh(self, seed):
        self.release(is_joint=False)
        old = self.run.rename(self.folder / f"old-{len(self.releases)}")
        self._build("--seed", seed)
        for name in ("decisions.csv", "same_person.csv"):
            if (old / name).exists():
                shutil.copy(old / name, self.run)
        # The old run's decisions on photos that are gone need its catalogue.
        present = {(self.person_in[folder], picture) for (folder, _), picture in self.picture_in.items()}
        self.decided = {key: word for key, word in self.decided.items() if key[:2] in present}
        self.release(is_joint=False)

    @rule(which=anything, quick=st.sampled_from([(), ("--filter-only",)]))
    def be_refused(self, which, quick):
        before = files_of(self.run)
        (self.folder / "request.txt").write_text(f"{pick(self.folders, which)}, nobody")
        options = ("--exclude", self.folder / "request.txt", "--forget-releases", "--seed", 77, *quick)
        assert "names nothing" in curate("build", "--out", self.run, *options, status=2)
        if self.releases:
            export = ("--since", self.releases[0], "--title", "Another", "--out", self.releases[-1])
            assert "give --replace" in curate("export", self.run, *export, status=2)
        assert files_of(self.run) == before

    def _check(self, ears):
        """Check the promises on ears that are kept or released."""
        self._remove([])
        assert not set(ears.picture) & self.removed_pictures
        assert not set(ears.person) & self.removed_people
        assert (ears.groupby("picture").split.nunique() == 1).all()
        for ear in ears.itertuples():
            assert self.released.get(ear.picture, ear.split) == ear.split
            assert self.decided.get((ear.person, ear.picture, ear.side)) != "reject"
        for pair in self.pairs:
            assert ears.split[ears.person.isin(pair) & (ears.folder != "x17")].nunique() <= 1

    @invariant()
    def the_kept_ears_keep_the_promises(self):
        self._check(self._identified(ears_of(self.run).query("kept")))

    @invariant()
    def only_what_was_asked_is_excluded(self):
        self._remove([])
        photos = self._identified(images_of(self.run))
        assert photos.excluded.equals(photos.picture.isin(self.removed_pictures))

    @invariant()
    def no_decision_is_lost(self):
        ears = self._identified(ears_of(self.run))
        is_reviewed = ears.groupby(["person", "picture", "side"]).reviewed.any()
        assert [key for key in self.decided if not is_reviewed.get(key, True)] == []

    def teardown(self):
        shutil.rmtree(self.folder)


def test_any_sequence_of_commands(tmp_path):
    with worker_in_this_process() as worker:
        for picture in [*range(PHOTOS_EACH), OWN_PICTURE_IN_OTHER_RUN]:
            save(variant(picture)[2:-2, 2:-2], tmp_path / f"other photos/x17/{picture}.png")
        curate("build", *RULES, "--root", tmp_path / "other photos", "--out", tmp_path / "other", *worker)
        effort = settings(max_examples=4, stateful_step_count=12, phases=[Phase.generate])
        run_state_machine_as_test(lambda: Lab(worker, tmp_path / "other", tmp_path), settings=effort)
