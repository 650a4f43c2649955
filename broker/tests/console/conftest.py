"""In headless Chromium. A script error, a broken content policy or an outside request fails any test."""

import pytest

from harness.console import Console, chromium


# Not for the session: Playwright keeps an event loop running, and the rstream tests need their own.
@pytest.fixture(scope="module")
def browser(is_warren):
    if not is_warren:
        pytest.skip("differs")
    with chromium() as started:
        yield started


@pytest.fixture
def visitor(browser, vhost):
    """Has not logged in."""
    with browser.new_context() as context:
        console = Console(context.new_page(), vhost.api.address)
        yield console
        if not console.page.is_closed():
            print(console.page.locator("body").aria_snapshot())
    assert console.faults == []


@pytest.fixture
def console(visitor, vhost):
    """An administrator, whose lists are narrowed to the test's vhost."""
    visitor.log_in().page.get_by_label("Vhost of lists").select_option(vhost.name)
    return visitor
