"""Clicks, draws and splits in the console, and checks what it shows against the commands.

`scripts/examples` runs it beside a cluster that has the cities. Screenshots go to the folder that it is given.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=\"document.title='ran'\">"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def ninecell(*words):
    printed = subprocess.run(["ninecell", *map(str, words), "--format", "json"], check=True, capture_output=True).stdout
    return json.loads(printed)


def pixel(page, lon, lat):
    return page.evaluate(
        """async (place) => {
            const { map } = await import("./map.js");
            const [x, y] = map.getPixelFromCoordinate(ol.proj.fromLonLat(place));
            return [x + map.getViewport().getBoundingClientRect().left, y];
        }""",
        [lon, lat],
    )


def settle(page, box=None):
    page.evaluate(
        """async (box) => {
            const { fit, map } = await import("./map.js");
            if (box) fit(box);
            await new Promise((done) => (map.once("rendercomplete", done), map.render()));
        }""",
        box,
    )


def column(page, grid, name):
    place = page.locator(f"#{grid} th").all_text_contents().index(name)
    return page.locator(f"#{grid} td:nth-child({place + 1})").all_text_contents()


def explore(page, picture):
    expect(page.locator("#table")).to_have_value("cities")
    expect(page.locator("#regions tr")).not_to_have_count(0)
    page.wait_for_load_state("networkidle")
    settle(page)
    picture("world")

    settle(page, [-11, 40, 25, 58])
    with page.expect_request("**/nearest") as asked:
        page.mouse.click(*pixel(page, 2.3, 47.2))
    point = asked.value.post_data_json
    assert abs(point["lon"] - 2.3) + abs(point["lat"] - 47.2) < 0.1, point
    expect(page.locator("#summary")).to_contain_text("The nearest 10 rows")
    nearest = ninecell("nearest", "cities", "--lon", point["lon"], "--lat", point["lat"])
    assert column(page, "rows", "name") == [row["name"] for row in nearest] and MARKUP in column(page, "rows", "name")
    settle(page)
    picture("nearest")

    page.click("#draw")
    with page.expect_request("**/aggregate") as asked:
        for corner in [(-4, 49), (6, 46), (14, 49), (9, 54), (-2, 54), (-4, 49)]:
            page.mouse.click(*pixel(page, *corner))
            page.wait_for_timeout(300)
    count = ninecell("within", "cities", "--polygon", json.dumps(asked.value.post_data_json["polygon"]), "--count")
    expect(page.locator("#summary")).to_contain_text(f"{count:,} rows inside")
    assert count > 100 and sum(map(int, column(page, "work", "rows sent"))) >= len(column(page, "rows", "name"))
    settle(page)
    picture("area")

    page.click("[data-tab=cluster]")
    assert column(page, "nodes", "health") == ["up"] * 3
    before = len(ninecell("region", "list", "cities"))
    page.get_by_role("button", name="Split").first.click()
    expect(page.locator("#regions .swatch")).to_have_count(before + 1)
    assert len(ninecell("region", "list", "cities")) == before + 1
    settle(page, [-180, -60, 180, 75])
    picture("regions")

    page.click("[data-tab=sql]")
    page.fill("#statement", "SELECT 9007199254740993 AS exact, name FROM cities WHERE name LIKE '<%'")
    page.click("#run")
    expect(page.locator("#answer td")).to_have_text(["9007199254740993", MARKUP])
    page.fill("#statement", "SELECT nothing FROM cities")
    page.click("#run")
    expect(page.locator("#problem")).to_contain_text("nothing")

    page.click("[data-tab=advisor]")
    expect(page.locator("#advice")).to_contain_text("geohash")
    assert len(column(page, "layouts", "layout")) > 3
    picture("advisor")


def main():
    pictures, url = Path(sys.argv[1]), os.environ["URL"]
    ninecell("put", "cities", 1, "--lon", 2.3, "--lat", 47.2, f"name={MARKUP}")
    for geohash in ["d", "s", "u", "u1", "u2", "w"]:
        ninecell("region", "split", "cities", "--at", geohash)
    admin, reader = (ninecell("token", "create", "--role", role)[0]["token"] for role in ["admin", "reader"])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"), args=QUIET)
        page, faults = browser.new_page(viewport={"width": 1360, "height": 760}), []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((url, "blob:", "data:")) or faults.append(request.url))
        page.goto(url)
        page.get_by_label("Token").fill(admin)
        page.get_by_role("button", name="Open").click()
        explore(page, lambda name: page.screenshot(path=pictures / f"{name}.png"))
        assert page.title() == "Ninecell" and not faults, faults

        page = browser.new_page()
        page.goto(f"{url}/console/#token={reader}")
        expect(page.locator("#regions .swatch")).not_to_have_count(0)
        assert "token" not in page.url and page.locator("#regions button").count() == 0

        # Another node's page is another origin, and has a token that would do.
        other = ninecell("cluster", "status")[1]["http"]
        page.goto(f"{other}/healthz")
        attempt = """([url, token]) => fetch(url, { headers: { authorization: `Bearer ${token}` } }).then((own) => own.status, () => "blocked")"""
        assert [page.evaluate(attempt, [f"{own}/tables", reader]) for own in [other, url]] == [200, "blocked"]


main()
