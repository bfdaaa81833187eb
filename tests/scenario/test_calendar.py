"""Quota periods begin where Python's zoneinfo says that they do, in every zone."""

import calendar
import subprocess
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo, available_timezones

import pytest
from harness.programs import program

HOUR, DAY, WEEK, MONTH = 1, 2, 3, 4
QUARTER = 900  # every offset, and every change of one, is on a quarter of an hour
ZONES = sorted(name for name in available_timezones() if name[0].isupper())


def new_year(year):
    return int(datetime(year, 1, 1, tzinfo=timezone.utc).timestamp())


def boundaries(questions):
    lines = "".join(" ".join(map(str, question)) + "\n" for question in questions)
    probe = subprocess.run(
        [program("config_probe"), "periods"], input=lines, capture_output=True, text=True
    )
    assert probe.returncode == 0, probe.stderr
    answers = [list(map(int, line.split())) for line in probe.stdout.splitlines()]
    assert len(answers) == len(questions)
    return answers


def wall(zone, moment):
    return datetime.fromtimestamp(moment, zone).replace(tzinfo=None)


def first_moment(zone, reading):
    """When the clock first shows this reading, or jumps past it."""
    moment = int(reading.replace(tzinfo=zone).timestamp())
    while wall(zone, moment - QUARTER) >= reading:
        moment -= QUARTER
    return moment


def readings(period, origin, year):
    if period == MONTH:
        for index in range(year * 12 - 2, year * 12 + 15):
            y, m = index // 12, index % 12 + 1
            yield origin.replace(year=y, month=m, day=min(origin.day, calendar.monthrange(y, m)[1]))
    else:
        days = 7 if period == WEEK else 1
        first = (datetime(year, 1, 1) - origin).days // days - 3
        yield from (origin + timedelta(days * n) for n in range(first, first + 366 // days + 8))


def spanning(moments, start, end):
    first = max(m for m in moments if m <= start)
    last = min(m for m in moments if m > end)
    return [m for m in moments if first <= m <= last]


def check_year(zones, period, anchor, year):
    start, end = new_year(year), new_year(year + 1)
    origin = anchor or datetime(2024, 1, 1)  # a Monday
    questions = [
        (name, period, first_moment(ZoneInfo(name), anchor) if anchor else 0, start, end)
        for name in zones
    ]
    wanted = list(readings(period, origin, year))
    for name, found in zip(zones, boundaries(questions)):
        zone = ZoneInfo(name)
        assert found == spanning([first_moment(zone, r) for r in wanted], start, end), name


# The 31st must clamp and return, and some clocks skip or repeat 02:30.
@pytest.mark.parametrize("anchor", [None, datetime(2026, 1, 31, 2, 30)])
@pytest.mark.parametrize("period", [DAY, WEEK, MONTH])
def test_a_year_in_every_zone(period, anchor):
    assert len(ZONES) > 300
    check_year(ZONES, period, anchor, 2027)


@pytest.mark.parametrize("year", [2021, 2028, 2038, 2099])
def test_other_years(year):
    zones = ["America/New_York", "Europe/London", "Australia/Lord_Howe", "America/Santiago"]
    check_year(zones, DAY, None, year)
    check_year(zones, MONTH, datetime(2026, 1, 31, 2, 30), year)


def days_of_change(zone, year):
    days = range(new_year(year), new_year(year + 1), 86400)
    offsets = [datetime.fromtimestamp(day, zone).utcoffset() for day in days]
    return [day for day, old, new in zip(days, offsets, offsets[1:]) if old != new]


def begins_hour(zone, moment, minute):
    before, now = (wall(zone, m) - timedelta(minutes=minute) for m in (moment - 1, moment))
    return now.minute == 0 or now.replace(minute=0) > before.replace(minute=0, second=0)


@pytest.mark.parametrize("minute", [0, 15])
def test_hours_on_a_plain_day_and_across_every_change_of_the_clocks(minute):
    questions = []
    for name in ZONES:
        zone = ZoneInfo(name)
        anchor = first_moment(zone, datetime(2026, 1, 31, 9, minute)) if minute else 0
        for day in [new_year(2027), *days_of_change(zone, 2027)]:
            questions.append((name, HOUR, anchor, day, day + 86400))
    assert len(questions) > len(ZONES) + 100
    for (name, _, _, start, end), found in zip(questions, boundaries(questions)):
        zone = ZoneInfo(name)
        quarters = range(start - 7200, end + 7200 + 1, QUARTER)
        hours = [moment for moment in quarters if begins_hour(zone, moment, minute)]
        assert found == spanning(hours, start, end), name


def test_days_of_23_and_25_hours():
    (days,) = boundaries([("Europe/Berlin", DAY, 0, new_year(2027), new_year(2028))])
    assert [(b - a) // 3600 for a, b in zip(days, days[1:]) if b - a != 86400] == [23, 25]
