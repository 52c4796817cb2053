"""What a search for shortcuts found, as it is stored."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeVar

from camboard.batch.shortcuts.suspects import LOOKS, Kind, in_words
from camboard.util.arrays import digest
from camboard.util.output_folder import MARK_PREFIX
from camboard.util.versioned import StoredValue

LEAST_EFFECT = 0.2  # the share of the images whose answer must change, over and above the control's
_SIGNIFICANCE, _SUGGESTIVE = 0.01, 0.05
Nature = Literal["foreign", "unclear", "object"]
Key = TypeVar("Key")


class Experiment(StoredValue):
    """For each image, whether an edit changed the model's answer, and whether the control's edit did."""

    changed: list[bool] = []
    control: list[bool] = []  # empty if too few changed for it to matter
    further: list[bool] = []  # whether the edit moved the class's log-odds further than the control, where they differ

    @property
    def share(self) -> float:
        """The share of the images whose answer changed."""
        return sum(self.changed) / max(1, len(self.changed))

    @property
    def control_share(self) -> float:
        """The share of the images whose answer the control changed. It is 0 if the control was not run."""
        return sum(self.control) / max(1, len(self.control))

    @property
    def effect(self) -> float:
        """The share of the answers that the edit changed, over and above the control's. It is 0 without a control."""
        return self.share - self.control_share if self.control else 0

    @property
    def is_clear(self) -> bool:
        """Whether the edit does much more than the control, and more than chance would."""
        return self.is_clear_among(1)

    def is_clear_among(self, count: int) -> bool:
        """As `is_clear`, with Bonferroni's correction for so many experiments.

        A few images change too few answers for that, so the log-odds may confirm what the answers suggest.
        """
        if self.effect < LEAST_EFFECT:
            return False
        differing = [edit for edit, control in zip(self.changed, self.control, strict=True) if edit != control]
        chances = [_sign_test(one) for one in (differing, self.further) if one]
        return chances[0] < _SUGGESTIVE and min(chances) * len(chances) * count < _SIGNIFICANCE


def _sign_test(wins: list[bool]) -> float:
    """The chance of at least so many wins in tosses of a fair coin."""
    from scipy.special import bdtrc  # the chance of more successes than its first argument

    return float(bdtrc(sum(wins) - 1, len(wins), 0.5))


class Picture(StoredValue):
    """A small picture of a suspect or an edit. It is stored whole, so that it shows without the batch's images."""

    jpeg: str  # in base64
    caption: list[str]


class Trial(StoredValue):
    """The two experiments on one suspect and one model."""

    pasted: Experiment  # on other classes' images: whether the model then answered with the suspect's class
    covered: Experiment  # on the class's own images: whether the model then gave up that answer
    proved: bool
    examples: list[Picture] = []  # of the edits, if it is proved
    replaces: bool = False  # the other classes' own marks were covered before it was pasted

    @property
    def strongest(self) -> Experiment:
        """The experiment to quote: pasting if that is clear, since it says more."""
        return self.pasted if self.pasted.is_clear or self.pasted.effect >= self.covered.effect else self.covered


def corrected(trials: Mapping[Key, Trial]) -> dict[Key, Trial]:
    """One model's trials, without the proofs that so many experiments would give by chance.

    An experiment in which no answer changed had no chance to prove anything, and is not counted.
    """
    count = sum(any(one.changed) for trial in trials.values() for one in (trial.pasted, trial.covered))

    def holds(trial: Trial) -> bool:
        return trial.proved and any(one.is_clear_among(count) for one in (trial.pasted, trial.covered))

    return {key: trial.model_copy(update={"proved": holds(trial)}) for key, trial in trials.items()}


class TriedSuspect(StoredValue):
    """One suspect, with its trial on each model that has its class."""

    kind: Kind
    label: str
    where: str
    images: int  # how many of the class's sampled images have it
    of: int  # how many of them there are
    pictures: list[Picture] = []  # of it in a few images, if it is proved for any model
    trials: dict[str, Trial] = {}  # by the model's name
    # "unclear" until the user has said whether it is the object. Only what is "foreign" to that is a shortcut.
    nature: Nature = "foreign"
    stamp: str = ""  # a mark that any model relies on, as a transparent PNG in base64
    identity: str = ""  # of a concept's patches, since another concept may get its number later

    @property
    def what(self) -> str:
        """It in a few words."""
        return in_words(self.kind, self.where)

    @property
    def key(self) -> str:
        """What the user's answer on it is kept under."""
        return f"{self.label}: {self.what} {self.identity}".rstrip()

    @property
    def stamp_file(self) -> str | None:
        """The name of the file that has its `stamp`."""
        return f"{MARK_PREFIX}{digest(self.stamp)[:8]}.png" if self.stamp and self.nature == "foreign" else None


class Search(StoredValue):
    """All that one search tried and found. If no class had enough images, only `left_out` is filled."""

    images: int = 0  # in the sample
    labels: list[str] = []  # the classes that were searched
    models: list[str] = []  # those that at least one suspect was tried on
    suspects: list[TriedSuspect] = []
    left_out: list[str] = []  # sentences on what was not searched
    has_looks: bool = False  # whether it took in tints and the like, as those of earlier releases did not

    def relied_on(self, nature: Nature) -> list[tuple[TriedSuspect, str]]:
        """Each suspect of this nature with the name of a model that is proved to rely on it, the strongest first."""
        pairs = [(one, model) for one in self.suspects for model in one.trials if one.trials[model].proved]
        pairs.sort(key=lambda pair: -pair[0].trials[pair[1]].strongest.effect)
        return [(one, model) for one, model in pairs if one.nature == nature]

    @property
    def proved(self) -> list[tuple[TriedSuspect, str]]:
        """Each shortcut that was proved, with the name of the model that relies on it, the strongest first."""
        return self.relied_on("foreign")

    @property
    def shortcut_keys(self) -> list[str]:
        """The keys of the proved shortcuts, which change with the user's answers."""
        return sorted({one.key for one, _ in self.proved})

    def standing(self, repairs: Sequence["Repair"]) -> list["Repair"]:
        """The repairs that the user's answers have not outdated. One that has written its weights stays."""
        cheats = {model for _, model in self.proved}
        return [
            one for one in repairs if one.model in cheats and (one.file or one.presumed in (None, self.shortcut_keys))
        ]

    def awaits_repair(self, repairs: Sequence["Repair"]) -> bool:
        """Whether some model relies on a shortcut, and has none of the `standing` repairs."""
        return len({model for _, model in self.proved}) > len(self.standing(repairs))

    @property
    def near_misses(self) -> list[tuple[TriedSuspect, str]]:
        """Each mark or look that changed many of a model's answers, and more than its control, yet was not proved."""
        cheats = {model for _, model in self.proved}
        return [
            (one, model)
            for one in self.suspects
            for model, trial in one.trials.items()
            if one.nature == "foreign" and model not in cheats
            if trial.pasted.is_clear or (one.kind in ("mark", *LOOKS) and trial.pasted.effect >= LEAST_EFFECT / 2)
        ]

    @property
    def cleared(self) -> list[str]:
        """The models that were searched, and for which no shortcut was proved or nearly proved."""
        doubted = {model for _, model in (*self.proved, *self.near_misses)}
        return [model for model in self.models if model not in doubted]

    def answered(self, answers: Mapping[str, Nature]) -> "Search":
        """The same search, with the natures that the user has given by the suspects' keys."""
        suspects = [one.model_copy(update={"nature": answers.get(one.key, one.nature)}) for one in self.suspects]
        return self.model_copy(update={"suspects": suspects})


class GroupScore(StoredValue):
    """How a model does, before and after its repair, on a shortcut's class or on the others, with it or without."""

    group: str  # in words, as in "“cat” with a yellow tint"
    has_shortcut: bool
    images: int
    before: int  # how many of them it gets right
    after: int


class RepairedMap(StoredValue):
    """One image that has the shortcut, with the map of the model's answer before and after, each flat and square."""

    photo: Picture
    before: list[float]
    after: list[float]
    answers: tuple[str, str]


class Repair(StoredValue):
    """What came of refitting one model's last layer."""

    model: str
    why_not: str | None = None  # None if the repair holds
    file: str | None = None  # with the new weights, in the batch's folder
    drop_in: str | None = None  # likewise, in the form of the model's own checkpoint, if that is no plain state dict
    scores: list[GroupScore] = []
    maps: list[RepairedMap] = []
    lacking: int = 0  # how many of the model's classes had no images
    untested: list[str] = []  # in words, the groups that no edit can make
    turned_to: list[str] = []  # in words, the further shortcuts that showed after a refit, and were taken out too
    follows: list[str] = []  # in words, what the new weights rely on that may be the object or another shortcut
    presumed: list[str] | None = None  # the search's `shortcut_keys` at the time
