"""The ISO 8601 dates and times that filters compare, in the syntax that both Python and PostgreSQL parse."""

import re
from collections.abc import Callable, Collection, Iterable
from datetime import date, datetime
from typing import Any, NamedTuple, Self

_MONTH_AND_DAY = "(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
_LEAP_YEAR = "[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00"
# These match only valid values, because PostgreSQL fails the whole statement on a cast of any other.
DATE = re.compile(f"(?!0000)(?:[0-9]{{4}}-(?:{_MONTH_AND_DAY})|(?:{_LEAP_YEAR})-02-29)")
ZONE = "(?:Z|[+-](?:0[0-9]|1[0-5])(?::?[0-5][0-9])?)"
TIME = re.compile(f"{DATE.pattern}[T ](?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:[.,][0-9]+)?)?{ZONE}?")
DATE_LENGTH = len("2024-03-25")
_MAX_DAYS_BETWEEN_ZONES = 2


def get_date(value: Any) -> str | None:
    """The date that a time names, whatever its zone. None for any other value."""
    return value[:DATE_LENGTH] if isinstance(value, str) and TIME.fullmatch(value) else None


def list_nearby_dates(times: Iterable[str]) -> list[str]:
    """The sorted dates on which a time may compare differently with one of `times` than its text does."""
    days = {date.fromisoformat(time[:DATE_LENGTH]).toordinal() for time in times}
    shifts = range(-_MAX_DAYS_BETWEEN_ZONES, _MAX_DAYS_BETWEEN_ZONES + 1)
    nearby = sorted({day + shift for day in days for shift in shifts})
    return [date.fromordinal(day).isoformat() for day in nearby if 1 <= day <= date.max.toordinal()]


class TimeOperands(NamedTuple):
    """Two times with zones compare as instants. If either has no zone, their local times are compared."""

    instants: set[datetime]  # the operands that have a zone
    naive_times: set[datetime]  # the operands that have none
    local_times: set[datetime]  # every operand, without its zone

    @classmethod
    def parse(cls, texts: Iterable[str]) -> Self:
        times = list(map(datetime.fromisoformat, texts))
        return cls(
            {time for time in times if time.tzinfo},
            {time for time in times if not time.tzinfo},
            {time.replace(tzinfo=None) for time in times},
        )

    def test_time(self, text: str, compare: Callable[[datetime, Collection[datetime]], bool]) -> bool:
        """`compare` tells whether a time passes against any of the operands that are comparable with it."""
        time = datetime.fromisoformat(text)
        if not time.tzinfo:
            return compare(time, self.local_times)
        return compare(time, self.instants) or compare(time.replace(tzinfo=None), self.naive_times)
