"""Simulated payments whose causes are known, and a reader of a report's text."""

import html
import re

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-01-01", tz="UTC")
OPTIONS = {"label": "fraud", "id": "id", "time": "time", "label_time": "reported"}
OPTIONS |= {"default_label": 0, "after": "2d"}


def payments(count=8_000, seed=0):
    """Twenty days. A large amount is often fraud, and so is each terminal for one day."""
    random = np.random.default_rng(seed)
    days, terminals = np.linspace(0, 20, count), random.integers(0, 40, count)
    amounts = random.lognormal(3.5, 0.8, count).round(2)
    is_compromised = terminals // 2 == days.astype(int)
    is_fraud = random.random(count) < 0.005 + 0.6 * (amounts > 130) + 0.8 * is_compromised
    times = START + pd.to_timedelta((days * 86_400).astype(int), "s")
    delays = pd.to_timedelta(random.exponential(3 * 3_600, count).astype(int), "s")
    return pd.DataFrame(
        {
            "id": [f"payment-{number}" for number in range(count)],
            "time": times,
            "terminal": [f"till-{number}" for number in terminals],
            "channel": random.choice(["store", "online", "phone"], count, p=[0.6, 0.395, 0.005]),
            "amount": amounts,
            "noise": random.random(count),
            "reported": (times + delays).where(is_fraud),
            "fraud": is_fraud.astype(int),
        }
    )


def page_of(result):
    """The page that a notebook shows."""
    (page,) = re.findall(r'srcdoc="([^"]*)"', result._repr_html_())
    return html.unescape(page)


def section(page, name):
    return re.search(rf'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def rows_of(markup):
    return [
        list(map(text_of, re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", row, re.DOTALL)))
        for row in re.findall(r"<tr\b.*?</tr>", markup, re.DOTALL)
    ]


def as_number(text):
    return float(text.replace(",", "").removesuffix("%")) / (100 if text.endswith("%") else 1)
