import json

import numpy as np
import tensorflow as tf

from mixture_agents.data.encoding import MAX_CATEGORIES, Encoder
from mixture_agents.data.table import read_table
from mixture_agents.data.table_format import TableFormat


def fit(tmp_path, header, rows):
    path = tmp_path / "t.csv"
    path.write_text(f"{header},label\n" + "".join(f"{row},x\n" for row in rows))
    table = read_table(path, "label", TableFormat())
    encoder = Encoder(json.loads(json.dumps(Encoder.fit(table, match_case=False).spec)))
    return encoder, encoder.encode_rows(table, np.arange(table.rows))


def test_numbers_become_ranks_so_outliers_do_not_matter(tmp_path):
    encoder, features = fit(tmp_path, "a", [1, 2, 1e30])
    np.testing.assert_allclose(features[:, 0], [-(1.5**0.5), 0, 1.5**0.5], atol=1e-6)
    served = encoder({"a": tf.constant([-np.inf, 1.5, np.nan])})
    np.testing.assert_allclose(served[:, 0], [-(1.5**0.5), -(1.5**0.5) / 2, 0], atol=1e-6)


def test_a_missing_cell_differs_from_the_median(tmp_path):
    _, features = fit(tmp_path, "a", [1, 2, 3, ""])
    assert np.abs(features[1] - features[3]).max() > 1


def test_categories_ignore_case_and_spaces_and_unseen_ones_are_fine(tmp_path):
    encoder, features = fit(tmp_path, "a", ["Red", "red", "É", "é"])
    served = encoder({"a": tf.constant([" RED ", "é", "mauve"])}).numpy()
    np.testing.assert_array_equal(served[:2], features[[0, 2]])
    assert features.shape == (4, 2)
    assert served[2, 0] == served[2, 1] == features.min()


def test_ids_add_no_features_and_repeated_ones_a_bounded_number(tmp_path):
    rows = [f"id{n},user{n % 900}" for n in range(9000)]
    encoder, features = fit(tmp_path, "id,user", rows)
    assert features.shape == (9000, MAX_CATEGORIES)
    assert encoder.columns["id"]["values"] == []
    assert fit(tmp_path, "id", [f"id{n}" for n in range(9)])[1].tolist() == [[0]] * 9


def test_dates_tell_the_weekday_in_any_spelling(tmp_path):
    encoder, features = fit(tmp_path, "day", [f"{n}/01/2024" for n in range(1, 29)])
    assert features[:, :7].argmax(axis=1).tolist() == [4, 5, 6, 0, 1, 2, 3] * 4
    served = encoder({"day": tf.constant(["2024-01-02", "02/01/2024", "2 Jan 2024"])})
    np.testing.assert_allclose(served, features[[1, 1, 1]], atol=1e-6)
