"""Stock Chromium and Firefox behind one interface, with real key and mouse events. Neither uses the network.

Playwright drives Chromium. It needs its own build of Firefox, so Marionette drives that.
"""

import os
import shutil
from contextlib import contextmanager

import pytest
from marionette_driver import Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette
from playwright.sync_api import sync_playwright

WINDOW = (1366, 657)


def program(*names):
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {names[0]} on the PATH")
    return path


class Chromium:
    @classmethod
    @contextmanager
    def started(cls, folder):
        path = program("chromium", "google-chrome")
        with sync_playwright() as playwright:
            yield cls(playwright.chromium.launch(executable_path=path))

    def __init__(self, browser):
        self.browser = browser

    @contextmanager
    def session(self):
        with self.browser.new_context() as self.context:
            self.new_tab()
            self.resize(*WINDOW)
            yield

    def new_tab(self):
        self.tab = self.context.new_page()

    def switch_to(self, tab):
        self.tab = tab

    def resize(self, width, height):
        self.tab.set_viewport_size({"width": width, "height": height})

    def visit(self, path):
        self.tab.goto(path.as_uri())

    def run(self, expression):
        return self.tab.evaluate(f"() => {expression}")

    def press(self, key):
        self.tab.keyboard.press(
            {"↑": "ArrowUp", "↓": "ArrowDown", "←": "ArrowLeft", "→": "ArrowRight", "\t": "Tab"}.get(key, key)
        )

    def hold(self, key, repeats):
        for _ in range(1 + repeats):
            self.tab.keyboard.down(key)
        self.tab.keyboard.up(key)

    def click_at(self, x, y, times=1):
        self.tab.mouse.click(x, y, click_count=times)

    def choose_file(self, path):
        self.tab.locator("input[type=file]").set_input_files(path)

    def download(self, action, path):
        with self.tab.expect_download() as download:
            action()
        download.value.save_as(path)

    def screenshot(self):
        return self.tab.screenshot()


class Firefox:
    @classmethod
    @contextmanager
    def started(cls, folder):
        path, downloads = program("firefox-esr", "firefox"), folder / "downloads"
        downloads.mkdir()
        preferences = {
            "browser.download.folderList": 2,
            "browser.download.dir": str(downloads),
            "browser.download.alwaysOpenPanel": False,
            "security.fileuri.strict_origin_policy": True,  # as users have it: each file has its own storage
            "network.dns.disabled": True,
        }
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MOZ_DISABLE_NONLOCAL_CONNECTIONS", "1")
            patch.setenv("HOME", str(folder))
            options = {"prefs": preferences, "gecko_log": str(folder), "workspace": str(folder)}
            client = Marionette(app="fxdesktop", bin=path, port=0, headless=True, **options)
        try:
            client.start_session({"strictFileInteractability": False})
            yield cls(client, downloads)
        finally:
            client.cleanup()
            client.instance.profile.restore = False  # or it fails to remove itself while Python shuts down

    def __init__(self, client, downloads):
        self.client, self.downloads = client, downloads

    @contextmanager
    def session(self):
        self.tab = first = self.client.current_window_handle
        self.resize(*WINDOW)
        yield
        for other in set(self.client.window_handles) - {first}:
            self.switch_to(other)
            self.client.close()
        self.switch_to(first)

    def new_tab(self):
        self.switch_to(self.client.open("tab", focus=True)["handle"])

    def switch_to(self, tab):
        self.tab = tab
        self.client.switch_to_window(tab)

    def resize(self, width, height):
        frame, inner = self.client.window_rect, self.run("[innerWidth, innerHeight]")
        self.client.set_window_rect(width=width + frame["width"] - inner[0], height=height + frame["height"] - inner[1])

    def visit(self, path):
        self.client.navigate(path.as_uri())

    def run(self, expression):
        return self.client.execute_script(f"return {expression}", sandbox=None)

    def _keys(self):
        return self.client.actions.sequence("key", "keyboard")

    def press(self, key):
        key = {"↑": Keys.UP, "↓": Keys.DOWN, "←": Keys.LEFT, "→": Keys.RIGHT, "\t": Keys.TAB, "\n": Keys.RETURN}.get(
            key, key
        )
        self._keys().send_keys(key).perform()

    def hold(self, key, repeats):
        keys = self._keys()
        for _ in range(1 + repeats):
            keys.key_down(key)
        keys.key_up(key).perform()

    def click_at(self, x, y, times=1):
        mouse = self.client.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(round(x), round(y))
        for _ in range(times):
            mouse.click()
        mouse.perform()
        self.client.actions.release()  # or the next click would count as a double click

    def choose_file(self, path):
        self.client.find_element("css selector", "input[type=file]").send_keys(str(path))

    def download(self, action, path):
        def complete(_):
            files = list(self.downloads.iterdir())
            return len(files) == 1 and files[0].suffix != ".part" and files[0].stat().st_size and files[0]

        action()
        Wait(self.client, timeout=60, ignored_exceptions=FileNotFoundError).until(complete).rename(path)

    def screenshot(self):
        return self.client.screenshot(format="binary", full=False)
