"""The format of workspace.json. Every item has an id, by which pages act on it, since its name and place can change."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from camboard.models.settings import Settings
from camboard.report.formats.study_image import ImageEntry
from camboard.util.versioned import StoredValue

FORMAT = 1
Id = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]  # it names a folder
Address = dict[str, list[str]]  # the parameters of a URL, which describe a view


class SavedImage(StoredValue):
    """One of the visitor's own images."""

    name: str
    entry: ImageEntry | None = None  # how to read a study's copy; None for a file that was uploaded


class SavedModel(StoredValue):
    """An uploaded model, or another model under a name and settings of its own."""

    name: str
    source: str  # an upload's architecture, which may be empty; otherwise the other model's id
    folder: Id | None = None  # an upload's, under models/
    file: Annotated[str, StringConstraints(pattern=r"^[\w .()+-]*$")] = ""


class SavedSettings(Settings):
    """What the visitor has said about one model."""

    labels_file: str = ""  # where the labels came from, for the visitor

    @classmethod
    def of(cls, settings: Settings, labels_file: str = "") -> "SavedSettings":
        """These settings, with where their labels came from if they have any."""
        return cls(**settings.model_dump(), labels_file=labels_file if settings.labels else "")


class SavedPart(StoredValue):
    """A part of the report, with all of it that can be edited."""

    id: Id
    title: str
    notes: str = ""
    removed: bool = False  # it can be brought back until it is deleted
    made_from: dict[str, str | None] = {}  # the digest of each file whose change makes its verdict an old one
    is_received: bool = False  # it came with a study
    is_old: bool = False  # a revision of the study that it came with has marked it so


class DiagnosisRequest(StoredValue):
    """A diagnosis that was asked for and has not finished."""

    id: Id
    view: Address  # with one image, model, layer, method and target
    runs: int
    example: str | None = None  # the kind of one of the gallery's examples, which then gives the model


class SavedDiagnosis(StoredValue):
    """A finished diagnosis, with what was asked, by which a page can tell that it is old."""

    name: str
    view: Address = {}
    example: str | None = None  # as in the request
    opened: bool = False  # it is a diagnosis.json that the visitor uploaded, and so has no view


class SavedFolder(StoredValue):
    """An uploaded folder of images."""

    name: str
    has_masks: bool = False


class State(StoredValue):
    """The content of workspace.json."""

    format: Literal[1] = 1
    name: str = "My workspace"
    created: str = ""  # as in 2030-01-31T09:00:00
    device: str | None = None  # None: as given on the command line
    images: dict[Id, SavedImage] = {}
    models: dict[str, SavedModel] = {}
    settings: dict[str, SavedSettings] = {}  # by a model's id; they replace its own
    texts: dict[Literal["title", "author", "date", "summary", "notes"], str] = {}  # of the report
    parts: list[SavedPart] = []
    received: list[Id] = []  # the id of each title and note that came with a study, to tell it from the owner's edits
    earlier: list[Id] = []  # likewise of each text that the owner has since replaced
    diagnoses: dict[Id, SavedDiagnosis] = {}  # the latest last
    folders: dict[Id, SavedFolder] = {}
    running: DiagnosisRequest | None = None

    @property
    def holds_work(self) -> bool:
        """Whether there is anything that its owner would miss."""
        texts = any(self.texts.values())
        return bool(
            self.images
            or self.folders
            or self.models
            or self.settings
            or texts
            or self.parts
            or self.diagnoses
            or self.running
        )
