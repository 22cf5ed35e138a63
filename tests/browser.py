import os
import shutil

import pytest


@pytest.fixture
def browser(tmp_path):
    """Chromium, with no network. It saves downloads in `tmp_path / "downloads"`."""
    from selenium import webdriver

    if not (driver := shutil.which("chromedriver")):
        assert not os.environ.get("CI"), "chromedriver is missing"
        pytest.skip("needs Chromium and its chromedriver")
    options = webdriver.ChromeOptions()
    for argument in ("--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(argument)
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path / "downloads")})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        chromium.set_window_size(1200, 900)
        yield chromium
        assert [entry["message"] for entry in chromium.get_log("browser") if entry["level"] == "SEVERE"] == []


def texts(browser, selector):
    return [element.text for element in browser.find_elements("css selector", selector)]


def pictures_show(browser):
    return browser.execute_script("return document.images.length && [...document.images].every(i => i.naturalWidth)")
