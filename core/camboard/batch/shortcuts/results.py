"""What a search for shortcuts found, as it is stored."""

from camboard.batch.shortcuts.suspects import Kind
from camboard.util.versioned import StoredValue

LEAST_EFFECT = 0.2  # the share of the images whose answer must change, over and above the control's
_SIGNIFICANCE = 0.01


class Experiment(StoredValue):
    """For each image, whether an edit changed the model's answer, and whether the control's edit did."""

    changed: list[bool] = []
    control: list[bool] = []  # empty if too few changed for it to matter

    @property
    def share(self) -> float:
        """The share of the images whose answer changed."""
        return sum(self.changed) / max(1, len(self.changed))

    @property
    def control_share(self) -> float:
        """The share of the images whose answer the control changed. It is 0 if the control was not run."""
        return sum(self.control) / max(1, len(self.control))

    @property
    def is_clear(self) -> bool:
        """Whether the edit does much more than the control, and more than chance would by a one-sided sign test."""
        if not self.control or self.share - self.control_share < LEAST_EFFECT:
            return False
        differing = [edit for edit, control in zip(self.changed, self.control, strict=True) if edit != control]
        from scipy.special import bdtrc  # the chance of more successes than its first argument

        return bool(bdtrc(sum(differing) - 1, len(differing), 0.5) < _SIGNIFICANCE)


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


class TriedSuspect(StoredValue):
    """One suspect, with its trial on each model that has its class."""

    kind: Kind
    label: str
    where: str
    images: int  # how many of the class's sampled images have it
    of: int  # how many of them there are
    pictures: list[Picture] = []  # of it in a few images, if it is proved for any model
    trials: dict[str, Trial] = {}  # by the model's name


class Search(StoredValue):
    """All that one search tried and found. If no class had enough images, only `left_out` is filled."""

    images: int = 0  # in the sample
    labels: list[str] = []  # the classes that were searched
    models: list[str] = []  # those that at least one suspect was tried on
    suspects: list[TriedSuspect] = []
    left_out: list[str] = []  # sentences on what was not searched

    @property
    def proved(self) -> list[tuple[TriedSuspect, str]]:
        """Each shortcut that was proved, with the name of the model that relies on it."""
        return [(one, model) for one in self.suspects for model, trial in one.trials.items() if trial.proved]

    @property
    def unsettled(self) -> list[tuple[TriedSuspect, str]]:
        """Each recurring mark that changed many of a model's answers, and more than its control, yet was not proved."""
        cheats = {model for _, model in self.proved}
        return [
            (one, model)
            for one in self.suspects
            if one.kind == "mark"
            for model, trial in one.trials.items()
            if model not in cheats
            and trial.pasted.control
            and trial.pasted.share - trial.pasted.control_share >= LEAST_EFFECT / 2
        ]

    @property
    def cleared(self) -> list[str]:
        """The models that were searched, and for which nothing was proved or left unsettled."""
        doubted = {model for _, model in (*self.proved, *self.unsettled)}
        return [model for model in self.models if model not in doubted]
