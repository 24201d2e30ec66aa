"""Whatever a user does to a run, in whatever order, the promises about their data hold."""

import itertools
import random
import shutil

import pandas as pd
import pytest

from curate import open_run
from curate.curation.geometry import resize
from tests.kit import curate, ears_of, files_of, images_of, save, variant

RULES = ("--source", "folder", "--test-share", 0.5, "--search-size", 192, "--no-identity")  # everyone has one face
QUICK_OR_WHOLE = [("--filter-only",), ()]
PEOPLE = 5
PHOTOS_EACH = 3
OWN_PICTURE_IN_OTHER_RUN = 99


class Lab:
    """A run whose photos change, and a second run that has person 0 under another name.

    People and pictures are numbers. The names of folders and files say nothing of them.
    """

    def __init__(self, folder, other, worker, seed):
        self.folder, self.worker, self.random = folder, worker, random.Random(seed)
        self.run, self.photos, self.other = folder / "run", folder / "photos", shutil.copytree(other, folder / "other")
        self.numbers = itertools.count(PEOPLE * PHOTOS_EACH)
        self.person_in = {f"p{person}": person for person in range(PEOPLE)}  # by folder
        self.had = set()  # each person with each picture that has ever been in their folder
        self.picture_in = {}  # by folder and file
        self.removed_people, self.removed_pictures, self.pairs = set(), set(), []
        self.decided = {}  # by folder's person, picture and side
        self.released = {}  # the split of each picture
        self.releases = []
        for picture in range(PEOPLE * PHOTOS_EACH):
            self._save(f"p{picture // PHOTOS_EACH}", picture)
        self._build("--seed", seed)

    def _save(self, folder, picture, size=360):
        name = f"{next(self.numbers)}.jpg"
        save(resize(variant(picture), size, size), self.photos / folder / name, quality=size // 4)
        self.picture_in[folder, name] = picture
        self.had.add((self.person_in[folder], picture))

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

    def _identified(self, ears):
        """Return the ears with their `person` and `picture`."""
        people = [self.person_in.get(folder, 0) for folder in ears.folder]
        pictures = [
            int(name.removesuffix(".png")) if folder == "x17" else self.picture_in[folder, name]
            for folder, name in zip(ears.folder, ears.file_img, strict=True)
        ]
        return ears.assign(person=people, picture=pictures)

    def _pick(self, items):
        return self.random.choice(sorted(items))

    def add_a_photo_and_a_copy(self):
        self._save(self._pick(self.folders), self._pick(self.had)[1], size=400)
        self._save(self._pick(self.folders), next(self.numbers) + 100)
        self._build()

    def save_photos_again_and_delete_one(self):
        for folder, name in self.random.sample(sorted(self.picture_in), 3):
            self._save(folder, self._delete(folder, name), size=self._pick([320, 360]))
        folder, name = self._pick(self.picture_in)
        if sum(at == folder for at, _ in self.picture_in) > 2:
            self._delete(folder, name)
        self._build()

    def rename_a_folder_or_swap_two(self):
        (old, other), spare = self.random.sample(sorted(self.folders), 2), f"p{next(self.numbers)}"
        self._rename(old, spare)
        if not self.removed_pictures:  # a line of the exclusion list would take the name's next holder too
            self._rename(other, old)
            self._rename(spare, other)
        self._build()

    def delete_a_folder_that_may_return(self):
        folder = self._pick(self.folders)
        pictures = [self._delete(at, name) for at, name in list(self.picture_in) if at == folder]
        self._build()
        if self._pick([False, True]):
            name = f"p{next(self.numbers)}"
            self.person_in[name] = self.person_in[folder]
            for picture in [*pictures, next(self.numbers) + 100]:
                self._save(name, picture, size=340)
            self._build()

    def exclude_a_person_and_a_photo(self):
        person, (folder, name) = self._pick(self.folders), self._pick(self.picture_in)
        (self.folder / "request.txt").write_text(f"{person}\n{folder},{name} # asked")
        self._build("--exclude", self.folder / "request.txt", *self._pick(QUICK_OR_WHOLE))
        self.removed_pictures.add(self.picture_in[folder, name])
        self._remove([self.person_in[person]])

    def change_the_rules(self):
        self._build("--filter-only", "--seed", self._pick(range(99)), self._pick(["--duplicates", "--no-duplicates"]))

    def decide_on_ears(self):
        ears = self._identified(ears_of(self.run).query("kept")).drop_duplicates(["picture", "side"])
        ears = ears.sample(min(4, len(ears)), random_state=self._pick(range(99)))
        ears["decision"] = [self._pick(["reject", "reject", "keep"]) for _ in ears.index]
        self._import(ears[["ear_id", "decision"]].to_csv(index=False))
        self.decided |= ears.set_index(["person", "picture", "side"]).decision.to_dict()
        table = pd.read_csv(self.run / "decisions.csv", dtype=str)
        table.sort_values("decision").to_csv(self.run / "decisions.csv", index=False)

    def decide_on_a_pair(self):
        one, other = self.random.sample(sorted(self.folders), 2)
        self._import(f"subject,other,decision\n{one},{other},same")
        self.pairs.append({self.person_in[one], self.person_in[other]})

    def release(self, *others):
        out = self.folder / f"release-{len(self.releases)}"
        curate("export", self.run, *others, *(("--since", self.releases[-1]) if self.releases else ()), "--out", out)
        self.releases.append(out)
        ears = self._identified(pd.concat(pd.read_csv(path, dtype=str) for path in out.glob("automatic/*.csv")))
        self._check(ears)
        for ear in ears.itertuples():
            assert self.released.setdefault(ear.picture, ear.split) == ear.split

    def release_with_the_other_run(self):
        self.release(self.other)

    def start_afresh(self):
        self.release()
        old = self.run.rename(self.folder / "old")
        self._build("--seed", self._pick(range(99)))
        for name in ("decisions.csv", "same_person.csv"):
            if (old / name).exists():
                shutil.copy(old / name, self.run)
        # Decisions on photos that are gone would need the old run's catalogue.
        present = {(self.person_in[folder], picture) for (folder, _), picture in self.picture_in.items()}
        self.decided = {key: word for key, word in self.decided.items() if key[:2] in present}
        self.release()

    def be_refused(self):
        open_run(self.run)  # any command may apply new decisions
        before = files_of(self.run)
        (self.folder / "request.txt").write_text(f"{self._pick(self.folders)}, nobody")
        options = ("--exclude", self.folder / "request.txt", "--forget-releases", *self._pick(QUICK_OR_WHOLE))
        assert "names nothing" in curate("build", "--out", self.run, "--seed", 777, *options, status=2)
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
            assert self.decided.get((ear.person, ear.picture, ear.side)) != "reject"
        for pair in self.pairs:
            assert ears.split[ears.person.isin(pair) & (ears.folder != "x17")].nunique() <= 1

    def check_the_run(self):
        ears, photos = self._identified(ears_of(self.run)), self._identified(images_of(self.run))
        self._check(ears[ears.kept])
        assert photos.excluded.equals(photos.picture.isin(self.removed_pictures))
        is_reviewed = ears.groupby(["person", "picture", "side"]).reviewed.any()
        assert [key for key in self.decided if not is_reviewed.get(key, True)] == []


STEPS = [
    *(Lab.add_a_photo_and_a_copy, Lab.save_photos_again_and_delete_one, Lab.rename_a_folder_or_swap_two),
    *(Lab.delete_a_folder_that_may_return, Lab.exclude_a_person_and_a_photo, Lab.change_the_rules),
    *(Lab.decide_on_ears, Lab.decide_on_a_pair, Lab.release_with_the_other_run, Lab.start_afresh, Lab.be_refused),
]


@pytest.fixture(scope="module")
def other(tmp_path_factory, worker):
    folder = tmp_path_factory.mktemp("other")
    for picture in [*range(PHOTOS_EACH), OWN_PICTURE_IN_OTHER_RUN]:
        save(variant(picture)[2:-2, 2:-2], folder / f"photos/x17/{picture}.png")
    curate("build", *RULES, "--root", folder / "photos", "--out", folder / "run", *worker)
    return folder / "run"


@pytest.mark.parametrize("seed", [0])
def test_every_step_in_any_order(tmp_path, other, worker, seed):
    lab = Lab(tmp_path, other, worker, seed)
    for step in lab.random.sample(STEPS, len(STEPS)):
        step(lab)
        lab.check_the_run()
    lab.release_with_the_other_run()
