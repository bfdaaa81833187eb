"""Drives the console in headless Chromium."""

import os
import shutil
import tempfile
from contextlib import contextmanager

from .programs import eventually

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server
--window-size=1440,1000""".split()


class Console:
    def __init__(self, driver):
        self.driver = driver

    def find(self, selector):
        return eventually(lambda: self.driver.find_elements("css selector", selector), 20)[0]

    def text(self, selector):
        script = "return document.querySelector(arguments[0])?.innerText ?? ''"
        return self.driver.execute_script(script, selector)

    def sees(self, selector, *texts):
        """Waits until the element holds all the texts. A panel may be given by its title."""
        selector = f'section[aria-label="{selector}"]' if selector[0].isupper() else selector
        try:
            eventually(lambda: all(text in self.text(selector) for text in texts), 20)
        except AssertionError:
            raise AssertionError(f"{texts} not in {self.text(selector)!r}") from None

    def click(self, label):
        path = f'//*[self::a or self::button][normalize-space() = "{label}"]'
        eventually(lambda: self.driver.find_elements("xpath", path), 20)[0].click()

    def type(self, keys):
        self.driver.switch_to.active_element.send_keys(keys)

    def submit(self, closes=True, **fields):
        """Fills in the open dialog, and sends it."""
        for name, value in fields.items():
            self.find(f"dialog [name={name}]").send_keys(value)
        self.find("dialog .buttons button:last-child").click()
        if closes:
            eventually(lambda: not self.text("dialog"), 20)

    def faults(self):
        """Scripts' errors, and what the Content-Security-Policy had to stop."""
        log = self.driver.get_log("browser")
        return [entry["message"] for entry in log if entry["source"] != "network"]


@contextmanager
def open_console(port):
    from selenium import webdriver  # only the slow tests need it
    from selenium.webdriver.chrome.service import Service

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        for flag in [*FLAGS, f"--user-data-dir={profile}"] + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        with webdriver.Chrome(
            service=Service(shutil.which("chromedriver")), options=options
        ) as driver:
            driver.get(f"http://127.0.0.1:{port}/")
            yield Console(driver)
