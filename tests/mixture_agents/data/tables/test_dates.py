import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixture_agents.data.tables import dates


@pytest.mark.parametrize(
    ("text", "order", "expected"),
    [
        ("2024-02-29", "dmy", "2024-02-29 00:00"),
        ("2024/2/9 7:05", "mdy", "2024-02-09 07:05"),
        ("2019-11-24 00:01:03.979311+00:00", "dmy", "2019-11-24 00:01"),
        ("2024-12-31T23:59:59Z", "dmy", "2024-12-31 23:59"),
        ("01/02/2024", "dmy", "2024-02-01 00:00"),
        ("1/2/24 12:30 AM", "mdy", "2024-01-02 00:30"),
        ("31.12.99", "dmy", "1999-12-31 00:00"),
        ("5-Mar-24", "mdy", "2024-03-05 00:00"),
        (" Tue, March 5th, 2024 3:04:05 pm", "dmy", "2024-03-05 15:04"),
        ("2023-02-29", "dmy", ""),
        ("31/12/2024", "mdy", ""),
        ("1.2.3", "dmy", ""),
        ("1-2-3", "dmy", ""),
        ("", "dmy", ""),
    ],
)
def test_spellings(text, order, expected):
    assert dates.to_iso(np.array([text], object), order).tolist() == [expected]


@given(st.lists(st.dates(), min_size=1))
def test_days_agree_with_the_calendar(days):
    parsed = [dates.minutes(day.isoformat(), "dmy") / dates.DAY for day in days]
    assert parsed == [(day - datetime.date(1970, 1, 1)).days for day in days]
