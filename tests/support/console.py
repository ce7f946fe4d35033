"""The console in a browser, as a person uses it."""

from playwright.sync_api import expect

expect.set_options(timeout=20_000)


class Console:
    def __init__(self, page, served, folder):
        self.page, self.served, self.runtime, self._folder = page, served, served.runtime, folder

    def file(self, text, name="job.py"):
        path = self._folder / name
        path.write_text(text)
        return path

    def start(self, text, params=None, id="r", **options):
        return self.runtime.start(self.file(text), params, id=id, **options)

    def open(self, address="runs", token=None):
        self.page.goto(f"{self.served.url}/#token={token or self.served.token}")
        # An earlier sign-in leaves its navigation on show until the page has read this token.
        expect(self.page).to_have_url(f"{self.served.url}/#/runs")
        expect(self.page.get_by_role("navigation")).to_be_visible()
        self.go(address)
        return self.page

    def go(self, address):
        self.page.goto(f"{self.served.url}/#/{address}")

    def press(self, name):
        dialog = self.page.get_by_role("dialog")
        scope = dialog if dialog.count() else self.page
        scope.get_by_role("button", name=name, exact=True).click()

    def shows(self, text, where="main"):
        expect(self.page.locator(where)).to_contain_text(text)

    def has_status(self, status):
        expect(self.page.get_by_role("status")).to_have_text(status)
