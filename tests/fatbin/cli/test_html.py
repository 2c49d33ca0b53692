"""The page of `--html`, in headless Chromium."""

import os
import re
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.making import cli, container, image
from tests.support.packing import lib, unit, wheel
from tests.support.peers import system_tool

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.xdist_group("browser")]

GENERAL = "sm_75 sm_80 sm_90"
QUIET = "--headless --disable-gpu --disable-dev-shm-usage --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = str(system_tool("chromium"))
    for flag in (*QUIET.split(), "--window-size=1300,1600", *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(str(system_tool("chromedriver")))) as driver:
        yield driver


@pytest.fixture
def page(browser):
    """Runs a command and opens its page, which may ask for nothing and raise no error."""

    def opened(*arguments, status=0):
        cli(*arguments, "--html", "report.html", status=status)
        browser.get(Path("report.html").absolute().as_uri())
        return browser

    yield opened
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.find_elements(By.CSS_SELECTOR, "[src], [href]") == []
    assert browser.get_log("browser") == []


def all_of(browser, selector):
    return browser.find_elements(By.CSS_SELECTOR, selector)


def texts(browser, selector):
    return [element.text for element in all_of(browser, selector) if element.is_displayed()]


def enter(browser, name):
    (tile,) = (tile for tile in all_of(browser, "#map button") if tile.get_attribute("title").startswith(f"{name}:"))
    tile.click()
    return [tile.get_attribute("title").rpartition(":")[0] for tile in all_of(browser, "#map button")]


def package(name, *units, version="1.0"):
    return wheel(name, {f"{name}/_C.so": lib(*units)}, version)


def test_check_has_a_reason_on_each_cell(page):
    paths = package("good", unit(GENERAL)), package("bad", unit("sm_80 compute_80"))
    browser = page("check", *paths, "--gpu", "t4@535,a100@535,h100@580", status=1)
    assert texts(browser, "#status") == ["does not pass"]
    assert texts(browser, "#matrix tbody tr") == ["bad 1.0 fails native jit", "good 1.0 native native native"]
    assert "the oldest is sm_80" in texts(browser, ".why")[0]
    reasons = []
    for cell in all_of(browser, "#matrix button"):
        cell.click()
        (reason,) = texts(browser, ".why")
        reasons.append(reason)
    assert "bad on H100@580" in reasons[2]
    assert "from PTX built for 8.0" in reasons[2]
    assert all(f"loads: {target}" in reason for target, reason in zip(GENERAL.split(), reasons[3:], strict=True))


def test_the_map_leads_from_packages_to_families_and_back(page):
    templates = (unit("sm_80", f"_ZN2at4fillI{kind}EEvv") for kind in "fdi")
    browser = page("inspect", package("big", *templates, unit(GENERAL, "scan")), package("small", unit("sm_80")))
    assert texts(browser, "#status") == []
    assert len(all_of(browser, "#matrix button")) > 30
    assert enter(browser, "big") == ["_C.so"]
    assert set(enter(browser, "_C.so")) == {"sm_75", "sm_80", "sm_90", "(host code and the rest)"}
    assert enter(browser, "sm_80") == ["at::fill", "scan"]
    fill, scan = (tile.rect["width"] * tile.rect["height"] for tile in all_of(browser, "#map button"))
    assert fill / scan == pytest.approx(3, rel=0.15)
    all_of(browser, "#trail button")[0].click()
    assert enter(browser, "small") == ["_C.so"]
    all_of(browser, "#views button")[1].click()
    assert enter(browser, "sm_75") == ["scan"]


def test_diff_shows_each_change_of_verdict(page):
    old = package("k", unit(GENERAL))
    browser = page("diff", old, package("k", unit("sm_80 sm_90"), version="2.0"), "--gpu", "a100,t4", status=1)
    assert texts(browser, "#matrix tbody tr") == ["k 1.0 → 2.0 native native → fails"]
    assert "k/_C.so: native to fails" in texts(browser, ".why")[0]
    assert "Targets: lost sm_75" in browser.find_element(By.TAG_NAME, "body").text


@pytest.mark.parametrize("command", ["check", "diff", "inspect"])
def test_names_stay_text(page, command):
    name = "\"'><img src=x onerror=alert(1)><script>{{7*7}}&amp;"
    kernel = b"<!--</script><b id=injected>"
    content = container(image("sm_80", "k" * len(kernel)), compress="none").replace(b"k" * len(kernel), kernel)
    path = Path(f"<i>{wheel('k', {name: content, 'other': unit('sm_80')})}")
    os.rename(path.name.removeprefix("<i>"), path)
    inputs = [wheel("k", {"gone": unit("sm_75")}, "0.9"), path] if command == "diff" else [path]
    browser = page(command, *inputs, *([] if command == "inspect" else ["--gpu", "t4"]), status=(0, 1))
    assert all_of(browser, "img, i, #injected") == []
    assert enter(browser, name)
    assert enter(browser, "sm_80") == [kernel.decode()]
    assert not re.search("https?:", Path("report.html").read_text())


def test_the_page_never_replaces_an_input():
    path = package("k", unit(GENERAL))
    before = path.read_bytes()
    assert "also an input" in cli("check", path, "--html", path, status=2).stderr
    assert "the name of a file" in cli("inspect", path, "--html", ".", status=2).stderr
    assert "is a pipe" in cli("inspect", "/dev/stdin", "--html", "p.html", input="", status=2).stderr
    assert path.read_bytes() == before
