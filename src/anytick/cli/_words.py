"""Schedules in words."""

from cron_descriptor import Options, get_description

from anytick import CronExpression, CronSchedule


def schedule_in_words(schedule: object) -> str:
    if not isinstance(schedule, CronSchedule):
        return str(schedule)
    written = f"cron {' '.join(schedule.expression.split())!r}"
    return str(schedule).replace(written, cron_in_words(CronExpression(schedule.expression)))


def cron_in_words(cron: CronExpression) -> str:
    fields = " ".join(cron.fields).upper()
    options = Options(
        locale_code="en_US", use_24hour_time_format=True, six_field_expression_has_seconds=True
    )
    try:
        words: str = get_description(fields, options)
    except Exception:  # it knows less of the dialect than we do
        return f"cron {fields!r}"
    if len(cron.fields) == 6:  # it reads two day fields as "either", which holds for five
        words = words.replace(", or ", ", only ")
    return words[0].lower() + words[1:]
