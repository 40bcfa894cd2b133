"""Render images whose main text is known: signs, dialogs, slides, web pages and charts."""

import random
import shutil
from pathlib import Path
from typing import NamedTuple

# From the Debian packages fonts-dejavu, fonts-liberation, fonts-comic-neue and fonts-lobster.
FONTS = ("DejaVu Sans", "DejaVu Sans Mono", "Liberation Sans", "Liberation Serif", "Comic Neue", "Lobster Two")
COLOR_PAIRS = (
    *(("#fff", background) for background in ("#c0201c", "#14692e", "#12489a", "#222", "#5b3a1e")),
    *(("#111", background) for background in ("#ffd400", "#fff", "#f39019")),
    ("#c0201c", "#fff"),
    ("#f5e6b8", "#27403a"),
)
SIGNS = """
NO PARKING|Fire exit keep clear|Closed for lunch|Beware of the dog|PLATFORM 4|Staff only|Wet paint|Open 24 hours
Please wait here to be seated|ROAD WORK AHEAD|Fresh eggs for sale|Mind the step|Quiet please, exam in progress
Gate B12|Private property|Einfahrt freihalten|Défense de fumer|Library entrance|Deep water, no swimming|Cash only
Welcome to Millbrook|Bicycles must be walked|Danger: high voltage|Lost and found|Salida de emergencia
Tickets sold here|Keep off the grass|Visitors report to reception|Drinking water|Farmers market every Saturday
"""
MESSAGES = """
Do you want to save your changes?|The file could not be opened.|Your password has expired.|Update available
Delete 14 items permanently?|The printer is out of paper.|Connection to the server was lost.
Installation complete|Not enough disk space|Allow access to your microphone?|Your session will end in 5 minutes.
Payment was declined.|Restart now to finish the update?|The folder name is not valid.|Battery is running low
Error 404: page not found|Are you sure you want to quit?|Your message has been sent.
A newer version already exists.|Enter the verification code
"""
TITLES = """
Quarterly revenue by region|Average rainfall in Lisbon|Getting started with the API|Team goals for next year
Daily active users|How to repot a houseplant|Train delays per month|Customer satisfaction survey
Energy use per household|Release notes for version 3.2|Why our tests are slow|Weekly training distance
Account settings|Coffee prices since 2015|Lessons from the pilot project|Response time under load
Our opening hours|Sourdough for beginners|School enrolment by year
"""
BODY_SENTENCES = """
Most of the work happens before the first meeting.|Results were checked twice by separate teams.
Contact the help desk if anything is unclear.|The next review takes place in early spring.
Small changes add up over time.|All figures are rounded to the nearest unit.
You can change this later in the settings.
"""


class TextImage(NamedTuple):
    path: Path
    kind: str
    main_text: str


def _split_items(text: str) -> list[str]:
    return text.strip().replace("\n", "|").split("|")


def _build_page(kind: str, text: str, rng: random.Random) -> tuple[str, tuple[int, int]]:
    """Return the HTML and the viewport size of an image of `kind` whose main text is `text`."""
    font, (color, background) = rng.choice(FONTS), rng.choice(COLOR_PAIRS)
    sentences = rng.sample(_split_items(BODY_SENTENCES), 4)
    centered = "margin:0;height:100vh;display:grid;place-items:center"
    if kind == "sign":
        size = rng.choice([(640, 480), (800, 400), (600, 600), (1024, 768)])
        surround = rng.choice(["#fff", "#8a8f94", "linear-gradient(#8fbfe8,#dfe9f0 70%,#6c8a4a 70%)", background])
        style = (
            f"max-width:70vw;padding:.5em .7em;text-align:center;color:{color};background:{background};"
            f"font:{rng.choice(['bold', 'normal', 'italic bold'])} {rng.randint(40, 64)}px/1.15 '{font}';"
            f"border:6px solid;border-radius:{rng.choice([0, 18])}px;rotate:{rng.choice([0, 0, -4, 3])}deg"
        )
        return f'<body style="{centered};background:{surround}"><div style="{style}">{text}</div>', size
    color, background = rng.choice([("#111", "#f0f0f0"), ("#222", "#fff"), ("#eee", "#2b2b2e")])
    if kind == "dialog":
        buttons = rng.choice([["OK"], ["Cancel", "OK"], ["No", "Yes"], ["Help", "Retry", "Close"]])
        return (
            f"<body style=\"{centered};background:{rng.choice(['#3a6ea5', '#999', '#fff'])};font:14px '{font}'\">"
            f'<div style="width:440px;color:{color};background:{background};box-shadow:0 2px 12px #000">'
            f'<div style="padding:6px 10px;background:#8884">{rng.choice(["Warning", "Setup", "Editor", "Notice"])}'
            f'<span style="float:right">×</span></div><p style="padding:8px 20px;font-size:{rng.randint(14, 19)}px">'
            f'{text}<p style="text-align:right;padding:0 16px">'
            + " ".join(f'<button style="padding:4px 16px">{label}</button>' for label in buttons)
        ), rng.choice([(480, 200), (640, 360), (1024, 640)])
    body = f"<body style=\"margin:0;color:{color};background:{background};font:16px/1.5 '{font}'\">"
    if kind == "slide":
        items = "".join(f"<li>{sentence}" for sentence in sentences[:3])
        return f'{body}<div style="padding:50px;font-size:26px"><h1>{text}</h1><ul>{items}</ul>', (1280, 720)
    return (
        f'{body}<nav style="padding:14px 30px;color:#fff;background:#24456b;word-spacing:30px">'
        "Home Docs Blog About</nav>"
        '<div style="display:flex;gap:50px;padding:30px"><aside style="line-height:2.4">Overview<br>Guides<br>Support'
        f"</aside><main><h1>{text}</h1>{f'<p>{" ".join(sentences)}' * 4}<p><button>Subscribe</button>"
    ), rng.choice([(1280, 800), (1920, 1080)])


def _render_chart(path: Path, title: str, rng: random.Random) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=rng.choice([(6.4, 4.8), (9, 5)])).subplots()
    labels, values = ["North", "South", "East", "West", "Central"], [rng.uniform(10, 90) for _ in range(5)]
    if (chart_type := rng.choice(["bar", "barh", "plot", "pie"])) == "pie":
        axes.pie(values, labels=labels)
    else:
        getattr(axes, chart_type)(labels, values, color=f"C{rng.randrange(6)}")
    axes.set_title(title)
    axes.figure.savefig(path)


def render_text_images(directory: Path, counts: dict[str, int], seed: int) -> list[TextImage]:
    """Write `counts[kind]` images of each kind to `directory`, unless they exist. This requires Chromium."""
    from playwright.sync_api import sync_playwright

    directory.mkdir(parents=True, exist_ok=True)
    images = []
    with sync_playwright() as playwright:
        page = None
        for kind, count in counts.items():
            texts = _split_items({"sign": SIGNS, "dialog": MESSAGES}.get(kind, TITLES))
            random.Random(f"{seed} {kind}").shuffle(texts)
            for index in range(count):
                image = TextImage(directory / f"{kind}-{seed}-{index}.png", kind, texts[index % len(texts)])
                images.append(image)
                rng = random.Random(image.path.name)
                if image.path.exists():
                    continue
                if kind == "chart":
                    _render_chart(image.path, image.main_text, rng)
                    continue
                page = (
                    page
                    or playwright.chromium.launch(
                        executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
                    ).new_page()
                )
                html, (width, height) = _build_page(kind, image.main_text, rng)
                page.set_viewport_size({"width": width, "height": height})
                page.set_content(f"<!doctype html>{html}")
                page.screenshot(path=image.path)
    return images
