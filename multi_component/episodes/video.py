"""Records an environment's frames as a GIF or an MP4."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tf_agents.environments import TFEnvironment
from tf_agents.environments.tf_py_environment import TFPyEnvironment

from multi_component.errors import UserError, located
from multi_component.harness import storage

_DEFAULT_FPS = 30
_MOST_GIF_BYTES = 2**31  # A GIF's frames are all held in memory.


@contextlib.contextmanager
def recording(path: Path, environment: TFEnvironment) -> Iterator[Callable[[], None]]:
    """Yields a function that adds the first environment's frame. The file appears whole."""
    is_gif = path.suffix.lower() == ".gif"
    if not all(map(importlib.util.find_spec, ["imageio", *["imageio_ffmpeg"] * (not is_gif)])):
        raise UserError('--video needs an extra: pip install "mixture-agents[video]"')
    if not isinstance(environment, TFPyEnvironment):
        raise UserError("An in-graph task draws nothing: give --env with its Gymnasium id.")
    import imageio.v2 as imageio

    source, held = environment.pyenv, 0
    fps = getattr(source, "frames_per_second", None) or _DEFAULT_FPS
    options = {"duration": max(1000 / fps, 20), "loop": 0} if is_gif else {"fps": fps}
    options |= {} if is_gif else {"macro_block_size": 2, "ffmpeg_log_level": "error"}

    def add() -> None:
        nonlocal held
        held += (frame := _frame(source)).nbytes * is_gif
        if held > _MOST_GIF_BYTES:
            raise UserError("That is too long for a GIF: give fewer --episodes, or write .mp4.")
        writer.append_data(frame)

    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.committing(path) as partial:
        named = partial.with_suffix(path.suffix.lower())  # The writer goes by the name's end.
        try:
            source.reset()
            _frame(source)
            with imageio.get_writer(named, **options) as writer:
                yield add
            named.replace(partial)
        finally:
            named.unlink(missing_ok=True)


def _frame(source: Any) -> np.ndarray:
    try:
        frames = np.asarray(source.render("rgb_array"), np.uint8)
    except UserError:
        raise
    except Exception as error:  # Renderers fail in their own ways, as where there is no display.
        raise UserError(f"The environment cannot draw itself: {located(error)}") from error
    return frames[0] if frames.ndim == 4 else frames
