"""The keys of a scenario file and of a site file. docs/scenario.md explains each."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Discriminator, Field, Tag

from flower_cl.core.settings import Count, Name, Natural, Positive, Section, Share
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.targets import Target
from flower_cl.tasks import TaskName


class FileSection(TableFormat):
    """A file whose format or column of ids differs from what ``[data]`` says."""

    path: str
    id: str | None = None


class SyntheticSection(Section):
    """``pool = { synthetic = true }``: the pool is drawn from sums over the parties' train rows."""

    synthetic: Literal[True]


File: TypeAlias = str | FileSection


def _form_of_pool(value: Any) -> str:
    """Which form of ``pool`` is meant, so that a wrong key is reported against that form alone."""
    if isinstance(value, dict):
        return "SyntheticSection" if "synthetic" in value else "FileSection"
    return type(value).__name__ if isinstance(value, Section) else "str"


Pool: TypeAlias = Annotated[
    Annotated[str, Tag("str")]
    | Annotated[FileSection, Tag("FileSection")]
    | Annotated[SyntheticSection, Tag("SyntheticSection")],
    Discriminator(_form_of_pool),
]


class DataSection(TableFormat):
    """``[data]``: the shared files and their format, or one data set and how to split it."""

    pool: Pool | None = None
    test: File | None = None
    validation: File | None = None
    batch: File | None = None
    target: Target | None = None
    id: str | None = None
    group: str | None = None
    drop: list[str] = Field(default_factory=list)

    dataset: File | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    folder: str | None = None
    split: Literal["even", "dirichlet"] = "even"
    alpha: Positive = 0.3
    partitioner: str | None = None
    partitioner_params: dict[str, Any] | None = None
    train_rows: Count | None = None
    validation_rows: Natural = 0
    common_validation: bool = False
    pooled: bool = False
    test_rows: Natural | None = None
    official_test: bool = True
    pool_rows: Count | None = None

    @property
    def form(self) -> TableFormat:
        """The format of every file that states none of its own."""
        return TableFormat(**{key: getattr(self, key) for key in TableFormat.model_fields})


class TorchSection(Section):
    """A party's ``torch``: how its net is trained. None leaves ``TorchLearner``'s default."""

    inputs: str | None = None
    inputs_params: dict[str, Any] | None = None
    optimizer: str | None = None
    optimizer_params: dict[str, Any] | None = None
    loss: str | None = None
    loss_params: dict[str, Any] | None = None
    augment: str | None = None
    augment_params: dict[str, Any] | None = None
    device: str | None = None
    epochs: Natural | None = None
    batch_size: Count | None = None
    cooldown: Share | None = None


class MemberSection(Section):
    """The keys that a scenario's ``[[party]]`` and a site file have in common."""

    name: Name
    model: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    fit_params: dict[str, Any] | str | None = None
    model_file: str | None = None
    trained: bool | None = None
    torch: TorchSection = TorchSection()
    train: File | None = None
    validation: File | None = None
    test: File | None = None
    pool: Pool | None = None
    unlabeled: File | None = None
    batch: File | None = None
    target: Target | None = None
    columns: list[str] | list[int] | None = None
    ensemble: str | None = None
    ensemble_params: dict[str, Any] = Field(default_factory=dict)
    ensemble_from: Count = 1
    metric: str | None = None
    score_every: Natural | None = None
    review_every: Natural | None = None
    prepare: bool | None = None
    threads: Count = 1
    disclosure: dict[str, Any] = Field(default_factory=dict)
    task: TaskName | None = None
    limits: dict[str, Any] = Field(default_factory=dict)
    embed: str | None = None
    consensus: str | None = None
    sampling: str | None = None
    serves: Literal["own", "pool"] | None = None
    group: str | None = None


class PartySection(MemberSection):
    """``[[party]]``: one party or, with a ``count``, that many alike."""

    count: Count | None = None


class ScenarioFile(Section):
    """A whole scenario. The strategy's own class checks the keys of ``strategy``."""

    seed: int = 0
    python_path: list[str] = Field(default=["."])
    strategy: dict[str, Any] = Field(default_factory=dict)
    data: DataSection = DataSection()
    party: list[PartySection] = Field(default_factory=list)
