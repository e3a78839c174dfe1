"""Reading a report in Chromium, on a phone and on a laptop."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

WIDTHS = (390, 1280)
FAULTS = """() => {
  const faults = [], seen = node => node.getBoundingClientRect().width > 0;
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  if (!document.querySelector("h1 + .answer").innerText) faults.push("no answer");
  for (const figure of document.querySelectorAll("figure")) {
    const say = fault => faults.push(`${figure.ariaLabel}: ${fault}`);
    const [svg, ...more] = [...figure.querySelectorAll("svg")].filter(seen);
    if (more.length) say("drawn twice");
    if (!svg.querySelector("[id^=legend] text")) say("no legend");
    const [across, down] = svg.querySelectorAll("[id^='matplotlib.axis']");
    if (!across.querySelector(":scope > [id^=text]")) say("no label on the x axis");
    const named = [...down.querySelectorAll("text")].some(text => /\\p{L}/u.test(text.textContent));
    if (!named) say("no label on the y axis");
    const frame = svg.getBoundingClientRect();
    for (const text of svg.querySelectorAll("text")) {
      const size = parseFloat(getComputedStyle(text).fontSize) * svg.getScreenCTM().a;
      if (size < 11 || size > 18) say(`text of ${size} px`);
      const box = text.getBoundingClientRect();
      const out = [frame.left - box.left, box.right - frame.right, frame.top - box.top];
      if (Math.max(...out, box.bottom - frame.bottom) > 2) say(`cut off: ${text.textContent}`);
    }
  }
  for (const table of document.querySelectorAll(".table")) {
    table.scrollLeft = table.scrollWidth;
    const key = table.querySelector("tbody th")?.getBoundingClientRect();
    if (key && (key.left < 0 || key.right > innerWidth)) faults.push("a key column leaves the screen");
    table.scrollLeft = 0;
  }
  return faults;
}"""


def read_reports(*paths):
    """Each report's text, once it has proved readable at both widths and has asked for no other file."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    texts, events = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        for url in (Path(path).resolve().as_uri() for path in paths):
            events.clear()
            page.goto(url)
            for width in WIDTHS:
                page.set_viewport_size({"width": width, "height": 800})
                faults = page.evaluate(FAULTS)
                assert not faults, f"{url} at {width} px: {faults}"
            assert events == [url], events
            texts.append(page.inner_text("main"))
    return texts
