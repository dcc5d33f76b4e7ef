import pytest

from tests.mixture_agents.serving.running import Running


@pytest.fixture
def database(cluster):
    """The URL of an empty schema."""
    return cluster.url(cluster.new_schema())


@pytest.fixture(params=["sqlite", "postgres"])
def either_store(request, monkeypatch):
    """Each `Running` of the test has that store. Gives PostgreSQL's URL, or None."""
    url = request.getfixturevalue("database") if request.param == "postgres" else None
    monkeypatch.setattr(Running, "database", url)
    return url
