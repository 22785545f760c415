"""The main flows in Firefox, through Mozilla's own driver, since Playwright needs a build of its own."""

import shutil

import pytest
from browsing import PATIENCE, free_port

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")


@pytest.fixture
def firefox(tmp_path):
    driver = pytest.importorskip("marionette_driver.marionette")
    if not FIREFOX:
        pytest.skip("it needs Firefox on PATH")
    client = driver.Marionette(bin=FIREFOX, port=free_port(), headless=True, gecko_log=str(tmp_path / "log"))
    client.start_session()
    client.timeout.implicit = PATIENCE / 1000
    yield client
    client.quit(in_app=False)
    client.cleanup()


def test_searching_labelling_and_comparing(site, firefox, demo):
    def find(xpath):
        return firefox.find_element("xpath", xpath)

    def press(name):
        find(f"//button[normalize-space()='{name}' or @aria-label='{name}']").click()

    firefox.navigate(site.address)
    find("//input[@type='file']").send_keys(demo.queries[2])
    find("//aside//*[.='Your picture']")
    find("//li[@data-at='0']//*[contains(@class, 'name')][starts-with(., 'coffee')]")
    press("More like this")
    press("Refine")
    find("//li[@data-at='0']//*[.='You liked this']")
    find("//li[@data-at='0']/input").click()
    find("//li[@data-at='1']/input").click()
    find("//input[@aria-label='Label']").send_keys("mine\ue007")
    find("//*[.='Added mine (2 pictures).']")
    press("Copy paths")
    find("//*[.='Copied 2 paths.']")
    press("Undo the last change of labels")
    find("//*[starts-with(., 'Undone')]")
    assert "mine" not in site.collection.info().labels

    find("//header//a[.='Duplicates']").click()
    find("//*[@class='group']//a[@class='photo']").click()
    find("//figure[2]/figcaption[starts-with(., 'Spare')]")
    find("//input[@aria-label='Add a label']").send_keys("kept\ue007")
    find("//button[@aria-label='Remove kept']")
    press("Close")
    find("//header//a[.='Map']").click()
    find("//a[contains(@class, 'mosaic')]").click()
    find("//h1[starts-with(., 'A branch')]")
    assert "kept" in site.labels("coins1.jpg")
