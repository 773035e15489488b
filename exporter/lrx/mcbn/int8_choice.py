"""--precision int8 for `sample` and `bundle`, which runs the passes as `record` planned them."""

from dataclasses import replace

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.mcbn.draws import Schedule
from lrx.mcbn.statistics import Statistics


def in_int8(schedule: Schedule, statistics: Statistics) -> Schedule:
    if not schedule.sampled:
        note(
            "The one pass keeps the model's own precision. For int8, run `lrx rewrite --precision int8` and record "
            "its result."
        )
        return schedule
    if statistics.int8 is None:
        raise LrxError(
            "--precision int8: these statistics hold no ranges for it. Run `lrx record` again, with --holdout DATA."
        )
    if statistics.int8.skip_reason:
        note(f"The passes keep the model's own precision, because {statistics.int8.skip_reason}.")
        return schedule
    return replace(schedule, int8=statistics.int8)
