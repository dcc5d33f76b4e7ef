"""Every public name is documented in full, its example works, and the reference is current."""

import doctest
import inspect
import re

import pytest

from docs import make_api

NAMED = {name: thing for _, name, thing in make_api.public_names() if thing is not None}
EVERYTHING = NAMED | {
    f"{name}.{member_name}": member
    for name, thing in NAMED.items()
    for member_name, member in make_api.members(thing)
}


def test_the_reference_is_current():
    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.render()


@pytest.mark.parametrize("name", NAMED)
def test_a_public_name_has_its_arguments_result_and_an_example(name):
    thing = NAMED[name]
    text, own = thing.__doc__, [parameter.name for parameter in make_api.parameters(thing)]
    assert [each for each in own if not re.search(rf"\b{each}\b", text)] == []
    assert "Example:" in text
    assert inspect.isclass(thing) or ("Returns:" in text and "Raises:" in text)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EVERYTHING if ">>>" in EVERYTHING[name].__doc__])
def test_the_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(EVERYTHING[name].__doc__, {}, name, None, None)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert runner.run(example).failed == 0
