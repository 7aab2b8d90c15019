"""Opens pages from disk in a real Chromium, and fails a test whose page asks for anything or throws."""

from contextlib import contextmanager

from tests.helpers.requirements import program


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    executable = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@contextmanager
def visiting(browser, file, width=1200, **settings):
    faults = []

    def note_request(request):
        if not (
            request.url.startswith("data:") or (request.url.startswith("file:") and request.is_navigation_request())
        ):
            faults.append(f"requested {request.url}")

    with browser.new_context(viewport={"width": width, "height": 800}, offline=True, **settings) as context:
        page = context.new_page()
        page.on("request", note_request)
        page.on("pageerror", lambda error: faults.append(f"threw {error}"))
        page.on("dialog", lambda dialog: (faults.append("opened a dialog"), dialog.dismiss()))
        # A request that the page's own policy blocks shows only here.
        page.on("console", lambda message: faults.append(f"logged {message.text}"))
        page.goto(file.as_uri())
        yield page
    assert not faults, faults


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
