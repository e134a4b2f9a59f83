"""The HTML report in Chromium."""

import base64
import json
import os
import tomllib

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from sklearn import metrics

import iblds
from tests.conftest import need_program
from tests.report.pages import OPTIONS, as_number, payments

pytestmark = pytest.mark.slow

PAYMENTS = payments(4_000)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,800"
)
READ_FIGURES = """return Object.fromEntries([...document.querySelectorAll("[data-figure]")].map(
    (element) => [element.dataset.figure, element.textContent]))"""


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = need_program("chromium")
    # Chromium refuses to start its sandbox as root.
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(need_program("chromedriver"))) as driver:
        yield driver


def opened(browser, path):
    """Opens a page, which must load with no error and no request."""
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(path.as_uri())
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = {e["params"]["request"]["url"] for e in events if e["method"].endswith("WillBeSent")}
    assert {url for url in urls if not url.startswith("data:")} == {path.as_uri()}
    assert browser.get_log("browser") == []
    assert browser.execute_script("return [...document.images].every((i) => i.naturalWidth)")


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()
    return browser.execute_script(READ_FIGURES)


def job_lines(browser):
    return tomllib.loads(browser.find_element(By.TAG_NAME, "pre").get_property("textContent"))


@pytest.mark.parametrize(
    ("rule", "options"),
    [("threshold", {"threshold": 0.2}), ("cost", {"value": "amount", "budget": "9/d"})],
)
def test_the_slider_moves_by_keyboard_and_agrees_with_scikit_learn(
    browser, tmp_path, rule, options
):
    result = iblds.evaluate(PAYMENTS, **OPTIONS, **options, report=tmp_path / "report.html")
    lines = pd.DataFrame(result.predictions).drop(columns="time").merge(PAYMENTS, on="id")
    lines = lines.dropna(subset="y")
    scores = np.array([proba.get("1", 0) for proba in lines.proba])
    is_scored, days = lines.label.notna(), np.ptp(lines.time) / pd.Timedelta(days=1)
    opened(browser, tmp_path / "report.html")
    thresholds = []
    for keys in (
        [Keys.TAB],
        [Keys.RIGHT],
        [Keys.LEFT] * 9,
        [Keys.PAGE_UP],
        [Keys.HOME],
        [Keys.END],
    ):
        shown = {name: as_number(text) for name, text in press(browser, *keys).items()}
        thresholds.append(threshold := shown["threshold"])
        is_flagged = scores * lines.amount > threshold if rule == "cost" else scores >= threshold
        truth, flags = lines.fraud[is_scored], is_flagged[is_scored]
        cells = [shown[name] for name in ("passed", "false_alarms", "missed", "found")]
        assert cells == metrics.confusion_matrix(truth, flags).ravel().tolist()
        assert shown["recall"] == pytest.approx(metrics.recall_score(truth, flags), abs=0.00051)
        assert shown["precision"] == pytest.approx(
            metrics.precision_score(truth, flags), abs=0.00051
        )
        assert shown["flags_per_day"] == pytest.approx(is_flagged.sum() / days, rel=0.005)
        if rule == "cost":
            caught = (lines.amount * lines.fraud)[is_scored & is_flagged].sum()
            assert shown["value_caught"] == pytest.approx(caught, rel=0.005)
        assert job_lines(browser)[rule] == threshold
    start, right, left, page_up, lowest, highest = thresholds
    assert lowest < left < start < right < highest
    assert page_up > left
    assert start == options.get("threshold", start)


@pytest.mark.long
def test_the_sliders_lines_make_a_job_that_flags_as_shown(browser, tmp_path):
    iblds.evaluate(PAYMENTS, **OPTIONS, report=tmp_path / "report.html")
    opened(browser, tmp_path / "report.html")
    shown, lines = press(browser, Keys.TAB, Keys.LEFT), job_lines(browser)
    assert lines.keys() == {"threshold", "positive", "blocking"}
    (figures,) = iblds.evaluate(PAYMENTS, **OPTIONS, **lines, report=False).table
    assert figures["true_positives"] == as_number(shown["found"])
    assert figures["false_positives"] == as_number(shown["false_alarms"])


def test_users_text_stays_text_in_the_file_and_in_a_notebook(browser, tmp_path):
    def odd(name):
        return f'{name}</script></title><b id="made">\'$\\frac$ {{{{ 7 * 7 }}}}&amp;\u202e税'

    frame = pd.DataFrame(
        {
            odd("kind"): PAYMENTS.channel.map(odd),
            odd("sum"): PAYMENTS.amount,
            "label": np.where(PAYMENTS.amount > 80, odd("a"), PAYMENTS.channel.map(odd)),
        }
    )[:1_500]
    frame.to_parquet(source := tmp_path / "<b id=made>$x^$.parquet")
    learners = {odd("one"): "window", "other": "window:k=9"}
    result = iblds.evaluate(source, learners=learners, positive=odd("a"), value=odd("sum"))
    result.save_report(tmp_path / "report.html")
    opened(browser, tmp_path / "report.html")
    assert not browser.find_elements(By.ID, "made")
    assert browser.title == f"{source.name}: iblds report"
    text = browser.find_element(By.TAG_NAME, "body").text
    for name in ("kind", "sum", "store", "one", "a"):
        assert odd(name).replace("\u202e", "\\u202e") in text
    assert job_lines(browser).items() >= {"positive": odd("a"), "value": odd("sum")}.items()
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert base64.b64decode(browser.print_page()).startswith(b"%PDF")

    notebook = tmp_path / "notebook.html"
    notebook.write_text(f'<meta charset="utf-8">{result._repr_html_()}', "utf-8")
    browser.get(notebook.as_uri())
    assert not browser.find_elements(By.ID, "made")
    browser.switch_to.frame(0)
    assert browser.find_element(By.TAG_NAME, "body").text == text
    before = job_lines(browser)["cost"]
    browser.find_element(By.TAG_NAME, "input").send_keys(Keys.LEFT)
    assert job_lines(browser)["cost"] < before
