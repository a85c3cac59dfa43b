import pytest

from support.browser import launch, watched_page
from support.replay import Api


@pytest.fixture(scope="module")
def browser():
    with launch() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


@pytest.fixture
def api(store):
    return Api.of_store(store)
