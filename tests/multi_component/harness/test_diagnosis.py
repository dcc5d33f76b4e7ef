"""A mistake in the settings is a `UserError`, and a bug stays what it is."""

from collections.abc import Callable, Sequence

import gin
import pytest
import tensorflow as tf

from multi_component.errors import UserError
from multi_component.harness import config, diagnosis


@gin.configurable(module="tests")
def network(width=4, rate: float = 0.5, layers: Sequence[Callable] = (), has_bug=False):
    if has_bug:
        raise TypeError("unsupported operand")
    if rate < 0:
        raise ValueError("rate cannot be negative")
    return tf.keras.layers.Dense(width), [make() for make in layers]


@gin.configurable(module="tests")
def unfinished(size):
    return size


def build(*bindings):
    config.parse([], bindings, {})
    with diagnosis.settings_blamed():
        return network()


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        ("network.rate = 'high'", "^network.rate must be a number; got 'high'.$"),
        ("R = None\nnetwork.rate = %R", "must be a number; got None"),
        ("network.width = 'wide'", "network.width must be a number"),
        ("network.layers = [3]", "must be a list with a reference such as @name in each place"),
        ("network.layers = @unfinished", "must be a list .*; got @unfinished"),
        ("network.rate = -1\nnetwork.width = 9", r"\(network.rate = -1\): rate cannot be"),
        ("network.width = -4", r"\(network.width = -4\): .*units"),
        ("network.layers = [@unfinished]", "A setting is missing: .*'size'$"),
    ],
)
def test_a_bad_binding_is_named(bindings, message):
    with pytest.raises(UserError, match=message):
        build(bindings)


def test_a_bug_is_not_blamed_on_sound_bindings():
    with pytest.raises(TypeError, match="unsupported operand"):
        build("network.has_bug = True", "network.rate = 1", "network.width = 9")


def test_a_librarys_error_is_a_bug_if_no_binding_led_to_it():
    gin.parse_config("network.width = 9")
    with pytest.raises(ValueError) as caught, diagnosis.settings_blamed():
        tf.keras.layers.Dense(-1)
    assert not isinstance(caught.value, UserError)


def test_a_bug_in_an_imported_module_keeps_its_traceback(tmp_path, monkeypatch):
    (tmp_path / "with_a_bug.py").write_text("1 / 0")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ZeroDivisionError):
        build("import with_a_bug")
    with pytest.raises(UserError, match="No module named"):
        build("import not_installed")
