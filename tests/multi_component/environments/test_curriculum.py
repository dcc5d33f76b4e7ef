import pytest

from multi_component.environments.curriculum import CurriculumState, EnvironmentCurriculum

LESSONS = [
    {"parameters": {"g": 1.0, "m": 2.0}, "until_return": 5.0},
    {"parameters": {"g": 2.0}, "until_progress": 0.5},
    {"parameters": {"g": (3.0, 5.0)}},
]
CURRICULUM = EnvironmentCurriculum(LESSONS, 10, min_episodes=2, resample_every_steps=25)


def test_lessons_end_on_return_and_on_progress():
    course, lessons = CurriculumState(CURRICULUM, seed=0, horizon=100), []
    # One good episode is too few, and with the next it is too low. Then two good ones suffice.
    for step, total, count in [(10, 9, 1), (20, 0, 1), (25, 10, 2), (30, 0, 0), (40, 99, 9)]:
        course.returns.add("return", total, count)
        course.review(step - 5, step)
        lessons.append(course.lesson)
    assert lessons == [0, 0, 0, 1, 1]
    assert course.parameters(40) == {"g": 2.0, "m": 2.0}
    course.review(45, 50)
    assert course.lesson == 2


def test_ranges_are_resampled_on_their_period():
    course = CurriculumState(EnvironmentCurriculum(LESSONS[2:], resample_every_steps=25), 0, 100)
    first, same, second = (course.parameters(step)["g"] for step in (25, 49, 50))
    assert first == same != second
    assert 3 <= min(first, second) < max(first, second) <= 5
    assert course.next_stop(25) == 50
    assert CURRICULUM.final_parameters() == {"g": 4.0, "m": 2.0}


@pytest.mark.parametrize(
    "lessons, message",
    [
        ([{"g": 1}], "must be a dict with a dict under 'parameters'"),
        ([{"parameters": {}}, {"parameters": {}}], "Lesson 0 never ends"),
        ([{"parameters": {}, "until": 1}], "has 'until'"),
        ([{"parameters": {"g": (2, 1)}}], r"must be a number or \(low, high\)"),
        ([{"parameters": {}, "until_progress": 50}], "from 0 to 1"),
    ],
)
def test_bad_lessons_are_refused(lessons, message):
    with pytest.raises(ValueError, match=message):
        EnvironmentCurriculum(lessons)
