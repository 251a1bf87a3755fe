"""What goes into a fine-tune and what comes out, as the command line and the HTTP routes show it."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

LossName = Literal[
    "contrastive",
    "triplet",
    "infonce",
    "proxynca",
    "softmax",
    "normsoftmax",
    "sphereface",
    "cosface",
    "arcface",
    "airface",
    "adacos",
    "adacos-fixed",
]
MinerName = Literal["semi-hard", "batch-hard", "all"]
PresetName = Literal["arcface", "cosface", "am-softmax", "triplet"]
TableName = Literal["known labels", "held-out labels", "queries", "gallery", "compare", "feedback"]
VerdictName = Literal["better", "worse", "inconclusive", "unmeasured"]

PRESETS: dict[PresetName, tuple[LossName, float | None, float]] = {
    "arcface": ("arcface", 64, 0.5),
    "cosface": ("cosface", 64, 0.35),
    "am-softmax": ("cosface", 30, 0.35),
    "triplet": ("triplet", None, 0.2),
}
"""The loss, scale and margin of each paper."""


class Scores(BaseModel):
    """Retrieval quality against labels. A figure is null when nothing can be measured."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    queries: int = Field(description="Queries that were scored.")
    skipped: int = Field(description="Queries left out because no item has their label.")
    recall_at_1: float | None = Field(default=None, alias="recall@1")
    recall_at_5: float | None = Field(default=None, alias="recall@5")
    recall_at_10: float | None = Field(default=None, alias="recall@10")
    precision_at_5: float | None = Field(default=None, alias="precision@5")
    map_at_r: float | None = Field(default=None, alias="map@r")
    intervals: dict[str, tuple[float, float]] = Field(default={}, description="95% confidence intervals, by name.")


class TrainingOptions(BaseModel):
    """How to fine-tune. What is left unset is chosen from the data."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    loss: Literal["auto"] | LossName = Field(default="auto", description="The loss; auto picks one from the data.")
    preset: PresetName | None = Field(default=None, description="Use a paper's loss, scale and margin.")
    scale: float | None = Field(
        default=None, gt=0, le=256, description="Multiplies the cosines; for infonce, one over the temperature."
    )
    margin: float | None = Field(
        default=None,
        ge=0,
        le=4,
        description="Radians (arcface, airface), cosine (cosface), a factor (sphereface) or a distance (pair losses).",
    )
    miner: MinerName = Field(default="semi-hard", description="Which triplets the triplet loss learns from.")
    squared: bool = Field(default=False, description="Use squared distances in the triplet and contrastive losses.")
    easy_margin: bool = Field(default=False, description="arcface: no margin where the cosine is 0 or less.")
    sub_centres: int = Field(default=1, ge=1, le=16, description="Centres a label, for labels with several looks.")
    dimension: int | None = Field(
        default=None, ge=2, le=8192, description="Output size, at most the backbone's. Smaller shrinks the index."
    )
    blocks: int = Field(default=0, ge=0, le=64, description="Also train this many of the backbone's last blocks.")
    epochs: int | None = Field(
        default=None, ge=1, le=1000, description="Passes over the images. Unset, validation decides when to stop."
    )
    learning_rate: float | None = Field(
        default=None, gt=0, le=1, description="Of the head, or of the blocks when they are trained."
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="The same seed and data give the same model.")
    compare: list[LossName] = Field(
        default=[], max_length=12, description="Also train a head with each of these losses, and tabulate them."
    )

    @model_validator(mode="after")
    def _apply_preset(self) -> Self:
        if self.preset is not None:
            loss, scale, margin = PRESETS[self.preset]
            if self.loss not in ("auto", loss):
                raise ValueError(f"the preset {self.preset} is for the loss {loss}, not {self.loss}")
            self.loss = loss
            self.scale = scale if self.scale is None else self.scale
            self.margin = margin if self.margin is None else self.margin
        return self


class Row(BaseModel):
    name: str = Field(description="before, in use or after; in the compare table, a loss.")
    values: dict[str, float | None] = Field(description="Figures by column name, the same names in every row.")


class Table(BaseModel):
    name: TableName
    title: str
    queries: int
    rows: list[Row]


class CurvePoint(BaseModel):
    epoch: float
    loss: float | None = Field(description="Mean training loss since the previous point; null before training.")
    map_at_r: float = Field(description="On the validation split.")


class Confusion(BaseModel):
    """Queries of one label whose best result had another."""

    label: str
    taken_for: str
    count: int
    query_id: str
    result_id: str


class Report(BaseModel):
    """What a fine-tune chose and what it gained."""

    verdict: VerdictName = Field(
        description="The new space against the one in use, on labelled images that it was not trained on. "
        "Augmented views do not count: with no other queries, the verdict is unmeasured."
    )
    better: bool = Field(description="Whether the verdict is better, that is, a gain was measured.")
    recommended: bool = Field(
        description="Whether `activate` switches to the space: it is better, or it was adapted to photos that pass "
        "the checks and no loss was measured."
    )
    explanation: str = Field(description="Why this loss and these settings, and why the result is better or not.")
    options: TrainingOptions = Field(description="The options, with the choices filled in.")
    images: int = Field(description="Items that the published model was trained on.")
    labels: int
    held_out_loss: float | None = Field(description="On held-out items of known labels; null for an adapted space.")
    tables: list[Table]
    curve: list[CurvePoint] = Field(description="The head's, on the validation split.")
    blocks_curve: list[CurvePoint] = Field(default=[], description="Empty unless blocks were trained.")
    confusions: list[Confusion]
    seconds: float
