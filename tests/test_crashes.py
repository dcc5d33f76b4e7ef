import pytest

from benchmarks import crashes, kinds


@pytest.mark.slow
def test_kills_in_an_export_a_save_and_training_lose_nothing(tmp_path):
    landed, losses = crashes.survive(kinds.KINDS["table"], tmp_path, kills=3)
    assert (sum(landed.values()), losses) == (3, [])
