"""Index recall and retrieval quality."""

from pydantic import Field

from likelens.schemas.fields import IndexKind, Reply
from likelens.schemas.items import Failure
from likelens.schemas.search import Result
from likelens.schemas.training import Scores


class RecallByKind(Reply):
    image: float | None = None
    text: float | None = None
    filtered: float | None = None


class IndexRecall(Reply):
    """How much of the exact top k the index finds."""

    type: IndexKind
    k: int
    queries: int
    recall: RecallByKind
    samples: dict[str, int] = Field(description="Queries of each kind.")
    intervals: dict[str, tuple[float, float]] = Field(description="95% confidence intervals.")


class Retrieval(Scores):
    """How often results have the query's label."""

    estimate: bool = Field(description="The catalogue was scored against itself; real queries are the true test.")
    advice: str


class Outcome(Reply):
    """How one query did."""

    position: int
    id: str | None
    label: str
    relevant: int = Field(description="Stored items with its label.")
    contested: bool = Field(default=True, description="Whether any item has another label. If not, it is not scored.")
    ranks: list[int] = Field(description="Where its label stood in the results, from 0.")
    found: list[Result] = Field(description="The first results, if the very first had another label.")


class RecallReply(Reply):
    space: str
    index: IndexRecall | None = None
    retrieval: Retrieval | None
    feedback: Retrieval | None = Field(default=None, description="On the feedback that is held out from training.")
    outcomes: list[Outcome] = Field(default=[], description="Only with `details=true`.")
    failed: list[Failure] = Field(default=[], description="Queries that could not be used.")
