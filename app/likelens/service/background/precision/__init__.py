"""Lower precision must earn its place: calibration adopts a build, each machine proves it, and spot checks
may withdraw it.
"""

from likelens.service.background.jobs import Run
from likelens.service.background.precision.calibration import calibrate, can_calibrate
from likelens.service.background.precision.proving import can_prove, prove
from likelens.service.background.precision.spot_checks import check_next
from likelens.service.context import Context
from likelens.store.records import Collection, Space


def needs_work(context: Context, collection: Collection, space: Space) -> bool:
    if not space.model or space.parent:
        return False
    return (
        can_prove(context, collection, space)
        or bool(context.vectors.unchecked(space, 1))
        or (not collection.scratch and can_calibrate(context, space))
    )


def step(context: Context, collection: Collection, space: Space, run: Run, writes_go_on: bool) -> None:
    if can_prove(context, collection, space):
        prove(context, collection, space)
    elif not check_next(context, collection, space, run, writes_go_on) and can_calibrate(context, space):
        calibrate(context, collection, space, run)
