"""Schedules: pure time arithmetic that says when ticks are due."""

from anytick.schedules._calendar import CalendarSchedule
from anytick.schedules._cron import CronExpression, CronSchedule
from anytick.schedules._solar import SolarSchedule
from anytick.schedules._timers import (
    After,
    AnySchedule,
    At,
    CivilSchedule,
    Every,
    FixedDelay,
    FixedRate,
    Schedule,
)

__all__ = [
    "After",
    "AnySchedule",
    "At",
    "CalendarSchedule",
    "CivilSchedule",
    "CronExpression",
    "CronSchedule",
    "Every",
    "FixedDelay",
    "FixedRate",
    "Schedule",
    "SolarSchedule",
]
