"""Phones, assistive tools, faults, tokens and proxies."""

import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
from browsing import button, free_port, names, notice, serving
from playwright.sync_api import expect

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"
PHONE = {"viewport": {"width": 320, "height": 568}, "has_touch": True, "is_mobile": True}
TOKEN = "open-sesame"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  access_log off; client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path other; uwsgi_temp_path other; scgi_temp_path other;
  server {
    listen 127.0.0.1:PORT ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    location /photos/ { proxy_pass UPSTREAM; }
  }
}
"""


def every_view(page, site):
    key = site.key("chelsea1.jpg")
    for view in (
        "search",
        f"search?image={key}&like={site.key('chelsea2.jpg')}",
        "map",
        "tag",
        "duplicates",
        "audit",
    ):
        page.goto(f"#/{view}")
        expect(page.locator(".card, .message:not(.waiting)").first).to_be_visible()
        yield view
    page.goto("#/search?label=cat")
    button(page, "Select all").click()
    yield "selection"
    page.goto(f"#/search?open={key}")
    expect(page.locator(".saved .chip").first).to_be_visible()
    yield "large view"


@pytest.mark.skipif(not AXE.exists(), reason="it needs `npm install`")
@pytest.mark.parametrize(
    "options", [{"color_scheme": "light"}, PHONE | {"color_scheme": "dark"}], ids=["wide", "phone"]
)
def test_axe_finds_no_serious_fault(open_page, site, options):
    (page := open_page(site.address, **options)).goto("")
    page.evaluate(AXE.read_text())
    for view in every_view(page, site):
        faults = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        serious = [
            (one["id"], one["nodes"][0]["html"]) for one in faults if one["impact"] in ("serious", "critical")
        ]
        assert not serious, view


def test_a_phone_shows_hits_at_once_and_scrolls_only_down(open_page, site):
    page = open_page(site.address, **PHONE)
    for view in every_view(page, site):
        assert page.evaluate("document.documentElement.scrollWidth") == 320, view
    page.goto(f"#/search?image={site.key('coffee1.jpg')}")
    expect(page.locator(".card .photo").first).to_be_in_viewport(ratio=1)
    more = page.get_by_title("More like this").first
    unlit = more.evaluate("button => getComputedStyle(button).backgroundColor")
    more.tap()
    expect(more).not_to_have_css("background-color", unlit)
    more.tap()
    expect(more).to_have_css("background-color", unlit)

    def swipe_the_query():
        box, session = page.locator(".query").bounding_box(), page.context.new_cdp_session(page)
        for step, kind in enumerate(("touchStart", "touchMove", "touchMove", "touchMove", "touchEnd")):
            points = (
                []
                if kind == "touchEnd"
                else [{"x": box["x"] + 20 + 15 * step, "y": box["y"] + 90 - 25 * step}]
            )
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    swipe_the_query()
    page.wait_for_function("scrollY > 0")
    assert "box=" not in page.url
    page.reload()
    button(page, "Draw a box").tap()
    swipe_the_query()
    expect(page).to_have_url(re.compile("box="))


@pytest.mark.parametrize(
    "address, message",
    [
        ("search?label=dog", "No image has the label 'dog'"),
        ("search?image=abc", "does not name a picture"),
        (f"search?image=1-{'0' * 32}", "has left the index"),
        ("search?upload=x&box=1,2", "not four numbers"),
        ("search?after=yesterday", "is not a date"),
        ("map?node=-1", "cannot be used"),
    ],
)
def test_a_bad_address_is_explained(page, address, message):
    page.goto(f"#/{address}")
    expect(page.locator(".error")).to_contain_text(message)


def test_a_dropped_folder_and_a_bad_file_are_named_and_the_notice_clears(page, site):
    page.clock.install()
    page.goto("")
    expect(names(page).first).to_be_visible()
    session, data = (
        page.context.new_cdp_session(page),
        {"items": [], "files": [str(site.photos)], "dragOperationsMask": 1},
    )
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 300, "data": data})
    expect(notice(page)).to_contain_text("photos is a folder")
    held = []
    page.route("**/api/uploads", lambda route: held.append(route))
    page.set_input_files("input[type=file]", {"name": "x.jpg", "mimeType": "image/jpeg", "buffer": b"no"})
    expect(notice(page).locator("progress")).to_be_visible()
    while not held:
        page.wait_for_timeout(10)
    held[0].continue_()
    expect(notice(page)).to_contain_text("Not a picture")
    page.clock.fast_forward(30_000)
    expect(notice(page)).to_have_count(0)


def test_the_page_recovers_when_the_server_does(page):
    page.route("**/api/**", lambda route: route.abort())
    page.goto("")
    expect(page.locator(".error")).to_contain_text("The server does not answer")
    page.unroute("**/api/**")
    expect(names(page).first).to_be_visible()


def test_tokens_work_from_another_site_and_side_by_side(open_page, site):
    with (
        serving(site.collection, token=TOKEN) as first,
        serving(site.collection, token="another-one") as second,
    ):
        (page := open_page(first)).goto(second)
        page.get_by_label("Token").fill("another-one")
        button(page, "Open").click()
        expect(names(page).first).to_be_visible()
        elsewhere = site.address.replace("127.0.0.1", "localhost")
        page.route(
            elsewhere,
            lambda route: route.fulfill(
                content_type="text/html", body=f'<a href="{first}?token={TOKEN}">go</a>'
            ),
        )
        page.goto(elsewhere)
        page.get_by_text("go").click()
        expect(names(page).first).to_be_visible()
        page.goto(second)
        expect(names(page).first).to_be_visible()


def wait_for_port(port, process):
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert process.poll() is None
        time.sleep(0.05)


@pytest.mark.skipif(
    not (shutil.which("nginx") and shutil.which("openssl")), reason="it needs nginx and openssl"
)
def test_searching_and_labelling_behind_nginx_with_tls(open_page, site, demo, tmp_path):
    certificate = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    subprocess.run(certificate.split(), cwd=tmp_path, check=True, capture_output=True)
    with serving(site.collection, token=TOKEN) as upstream:
        (tmp_path / "nginx.conf").write_text(
            NGINX.replace("PORT", str(port := free_port())).replace("UPSTREAM", upstream)
        )
        with subprocess.Popen(["nginx", "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"]) as nginx:
            try:
                wait_for_port(port, nginx)
                page = open_page(f"https://127.0.0.1:{port}/photos/", ignore_https_errors=True)
                page.goto(f"?token={TOKEN}")
                page.set_input_files(
                    "input[type=file]", {"name": "x.jpg", "mimeType": "image/jpeg", "buffer": bytes(2 << 20)}
                )
                expect(notice(page)).to_contain_text("too large for the proxy")
                page.set_input_files("input[type=file]", demo.queries[2])
                expect(page.locator("aside .name")).to_have_text("Your picture")
                page.locator(".card > a").first.click()
                page.get_by_label("Add a label").fill("mine")
                page.keyboard.press("Enter")
                expect(notice(page)).to_contain_text("Added mine")
            finally:
                nginx.kill()
