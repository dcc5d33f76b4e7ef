"""Small simulated tables with the columns of the tutorials' data, which may not ship."""

import numpy as np
import pandas as pd


def email_test(rows=4500):
    rng = np.random.default_rng(0)
    rates = pd.Series({"No E-Mail": 0.1, "Womens E-Mail": 0.2, "Mens E-Mail": 0.7})
    table = pd.DataFrame({name: rng.integers(2, size=rows) for name in ("mens", "womens")})
    table["channel"] = rng.choice(["Web", "Phone"], rows)
    table["treatment"] = rng.choice(rates.index, rows)
    table["visit"] = 1 * (rng.random(rows) < table["treatment"].map(rates))
    return table.assign(conversion=table["visit"], spend=20.0 * table["visit"])


def llm_pareto(rows=600):
    source = np.random.default_rng(0).choice(["gsm8k", "mmlu", "hellaswag"], rows)
    table = pd.DataFrame({"source": source, "text": "A question from " + pd.Series(source)})
    table["chars"] = table["text"].str.len()
    for model, cost, score in [
        ("llama-3.1-8b-instruct", 0.00003, np.where(source == "gsm8k", 0.9, 0.6)),
        ("mistral-large-2512", 0.0005, 0.9),
        ("gemini-2.5-pro", 0.015, 0.95),
    ]:
        table[f"meta:cost:{model}"], table[f"reward:{model}"] = cost, score
    return table


BY_FILE = {"email_test.csv.gz": email_test, "llm-pareto.csv.gz": llm_pareto}
