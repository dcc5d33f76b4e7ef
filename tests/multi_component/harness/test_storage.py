import pytest

from multi_component.harness import storage


def write(folder, version):
    with storage.committing(folder) as partial:
        partial.mkdir()
        for name in ("weights", "arms"):
            (partial / name).write_text(version)


@pytest.mark.parametrize("fails_on_a_mix", [False, True])
def test_a_folder_that_is_replaced_while_it_is_read_gives_one_version(tmp_path, fails_on_a_mix):
    later = ["3", "2"]

    def read(folder):
        weights = (folder / "weights").read_text()
        if later:
            write(folder, later.pop())
        arms = (folder / "arms").read_text()
        assert weights == arms or not fails_on_a_mix
        return weights, arms

    write(tmp_path / "policy", "1")
    assert storage.read_whole(tmp_path / "policy", read) == ("3", "3")


def test_a_fault_in_a_folder_that_stays_is_raised(tmp_path):
    with pytest.raises(FileNotFoundError):
        storage.read_whole(tmp_path, lambda folder: (folder / "weights").read_text())
