"""The actors of one run. Ray restarts them and retries their calls; a batch goes to whichever has room."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from likelens.cluster.worker import Worker
from likelens.errors import LikelensError, Unavailable
from likelens.schemas.prepared import InputRules
from likelens.version import __version__

log = logging.getLogger(__name__)
MOST_CPUS_AN_ACTOR = 4  # each actor holds a model, so fewer would cost memory; more would not fit a busy node
BATCHES_AN_ACTOR = 2  # one is read while the other is embedded
RETRIES = 3


class Place(NamedTuple):
    node: str
    cpus: int
    gpus: int


def places(nodes: Iterable[Mapping[str, Any]]) -> list[Place]:
    """An actor for each GPU or, in a cluster without any, for every few CPUs."""
    sizes = [
        Place(node["NodeID"], *(int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU")))
        for node in nodes
        if node["Alive"]
    ]
    on_gpus = any(size.gpus for size in sizes)
    found = []
    for node, cpus, gpus in sizes:
        count = gpus if on_gpus else math.ceil(cpus / MOST_CPUS_AN_ACTOR)
        found += [Place(node, (cpus + number) // count, int(on_gpus)) for number in range(count)]
    return found


class Actors:
    def __init__(self, rules: InputRules) -> None:
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        self._all = [_start(place, rules) for place in places(nodes)]
        if not self._all:
            raise Unavailable("no_workers", "The Ray cluster has no node with a CPU or a GPU.")
        self._living = set(self._all)
        self._with_room: SimpleQueue[Any] = SimpleQueue()  # None once no actor is left
        self._last_loss = ""
        for actor in self._all:  # one whose CPUs are taken joins when they are free, and holds nothing up
            actor.__ray_ready__.remote().future().add_done_callback(partial(self._join, actor))

    def __len__(self) -> int:
        return len(self._all)

    def wait_for_one(self) -> None:
        self.run(lambda _: None)

    def run[Result](self, work: Callable[[Any], Result]) -> Result:
        """If Ray gives an actor up, as when its node is gone, the work passes to another."""
        while (actor := self._with_room.get()) is not None:
            if actor not in self._living:
                continue
            try:
                return work(actor)
            except RayError as error:
                if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                    raise _as_ours(error.cause) from error
                self._lose(actor, error)
            finally:
                self._with_room.put(actor)
        self._with_room.put(None)
        raise Unavailable(
            "no_workers", f"No Ray worker is left. Run this again to resume. The last one's error: {self._last_loss}"
        )

    def close(self) -> None:
        self._living.clear()
        for actor in self._all:
            ray.kill(actor)

    def _join(self, actor: Any, ready: Future[object]) -> None:
        if error := ready.exception():
            self._lose(actor, error)
        else:
            for _ in range(BATCHES_AN_ACTOR):
                self._with_room.put(actor)

    def _lose(self, actor: Any, error: BaseException) -> None:
        if actor in self._living:
            self._last_loss = str(error).strip().splitlines()[-1]
            log.warning("Lost a Ray worker: %s", self._last_loss)
            self._living.discard(actor)
            if not self._living:
                self._with_room.put(None)


def _start(place: Place, rules: InputRules) -> Any:
    return (
        ray.remote(Worker)
        .options(
            num_cpus=place.cpus,
            num_gpus=place.gpus,
            # Without this, the actor of a lost node would wait for room elsewhere for ever, and its batches with it.
            scheduling_strategy=NodeAffinitySchedulingStrategy(place.node, soft=False),
            max_concurrency=BATCHES_AN_ACTOR,
            max_restarts=-1,
            max_task_retries=RETRIES,
        )
        .remote(place.cpus, bool(place.gpus), rules, __version__)
    )


def _as_ours(error: BaseException) -> LikelensError:
    if isinstance(error, LikelensError):
        return error
    return Unavailable("worker_failed", f"A Ray worker failed: {type(error).__name__}: {error}")
