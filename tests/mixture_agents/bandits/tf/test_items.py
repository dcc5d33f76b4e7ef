import numpy as np
import pandas
import pytest
import tensorflow as tf

from mixture_agents import Bandit, PooledLinearBanditAgent
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.tf import items
from mixture_agents.data.features import fitting
from mixture_agents.data.features.encoder import Encoder
from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.tables import frames
from mixture_agents.data.tables.memory import MemoryReader
from tests.mixture_agents.bandits.test_personal_data import KINDS, leaks, public_bytes


def table(**columns):
    reader = MemoryReader(frames.as_frame(columns), "The items", TableFormat())
    return reader.table(reader.others([]))


def test_a_request_s_value_goes_before_the_item_s_in_each_column(monkeypatch):
    monkeypatch.setattr(items, "_ROWS_AT_ONCE", 4)
    listed = table(price=[1.5, 2.5, None, 9.5] * 2, cloth=["wool", "silk"] * 4)
    encoder = Encoder(fitting.for_arms(None, listed, False).encoding)
    held = items.ItemFeatures(Arms(list("abcdefgh"), catalogue=listed), encoder)
    rows = tf.constant([7, 0, 2, 8])
    own = table(price=[9.5, 1.5, None, None], cloth=["silk", "wool", "wool", None])
    np.testing.assert_allclose(held(rows, {}), encoder.encode(own), atol=1e-6)
    given = {
        "price": tf.constant([2.5, np.nan, np.nan, 1.5]),
        "cloth": tf.constant(["", "silk", "", ""]),
    }
    both = table(price=[2.5, 1.5, None, 1.5], cloth=["silk", "silk", "wool", None])
    np.testing.assert_allclose(held(rows, given), encoder.encode(both), atol=1e-3)


@pytest.mark.slow
def test_the_items_identifiers_stay_out_of_the_export_and_still_count(tmp_path):
    ids, sellers = [f"item{n}" for n in range(300)], np.arange(300) % 6
    shop = pandas.DataFrame(
        {name: list(map(spell, sellers.tolist())) for name, spell in KINDS.items()}
    )
    bandit = Bandit(
        shop.assign(id=ids)[["id", *KINDS]], seed=0, sub_agents=[PooledLinearBanditAgent]
    )
    bandit.learn(
        {"action": ids[:294] * 4, "reward": np.tile(sellers[:294] == 2, 4), "propensity": 0.003}
    )
    bandit.save(tmp_path)
    assert leaks(shop, public_bytes(tmp_path)) == {}
    serve = tf.saved_model.load(str(tmp_path / "policy")).signatures["serving_available"]
    assert serve(available_actions=tf.constant([ids[294:]]))["action"].numpy() == [b"item296"]
