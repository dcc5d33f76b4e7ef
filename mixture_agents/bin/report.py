"""mixture-report: overlays runs on one page, grouped by their settings.

  mixture-report --output=compared.html DIR...

A DIR is a run, or a folder of runs such as --seeds makes.
"""

from absl import flags

from mixture_agents.bin import launch
from multi_component.errors import UserError
from multi_component.harness import storage
from multi_component.harness.discovery import find_runs

_OUTPUT = flags.DEFINE_string("output", None, "The page to write, ending in .html.")


def _report(*folders: str) -> int:
    if not _OUTPUT.value or not folders:
        raise UserError("Give --output=FILE and at least one run directory (see --help).")
    output = launch.page_path("output", _OUTPUT.value)
    runs = find_runs(folders)
    from multi_component.harness import comparison  # A refusal does not wait for matplotlib.

    page = comparison.render(runs)
    output.parent.mkdir(parents=True, exist_ok=True)
    storage.write_text(output, page)
    print(output)
    return 0


def main() -> None:
    launch.run(__name__, _report, on_one_run=False)


if __name__ == "__main__":
    main()
