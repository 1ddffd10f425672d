import pytest

from dboost.cluster.workers import Workers
from tests.cluster.pool import Pool, make_frame, model_bytes


@pytest.fixture(scope="session")
def frame():
    return make_frame(24_000)


@pytest.fixture(scope="session")
def data(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    for index in range(6):
        frame[4000 * index : 4000 * (index + 1)].to_parquet(
            folder / f"part.{index}.parquet", index=False
        )
    return folder


@pytest.fixture(scope="session")
def expected(data, tmp_path_factory):
    """The model of an undisturbed run in this process."""
    return model_bytes(tmp_path_factory.mktemp("expected"), data, n_jobs=1)


@pytest.fixture(scope="module")
def shared_pool(tmp_path_factory):
    pool = Pool(tmp_path_factory.mktemp("pool"))
    yield pool
    pool.close()


@pytest.fixture
def pool(shared_pool):
    """Three healthy workers, which must hold nothing when the test ends."""
    shared_pool.resize(3)
    yield shared_pool
    shared_pool.assert_clean()


@pytest.fixture
def train(pool, data, tmp_path):
    def train(source=data, **options):
        return model_bytes(tmp_path, source, client=pool.client, **options)

    return train


@pytest.fixture
def notices(monkeypatch):
    heard = []
    construct = Workers.__init__
    monkeypatch.setattr(
        Workers, "__init__", lambda self, client, on_notice: construct(self, client, heard.append)
    )
    return heard
