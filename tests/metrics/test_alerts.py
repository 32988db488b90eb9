"""Prometheus knows no kinds, so the rules list reasons. The lists must agree with the kinds."""

import re
from pathlib import Path

import yaml

from fpgaplugin.cache import Kind, Reason

RULES = Path(__file__).parents[2] / "deploy/fpgaplugin/files/alerts.yaml"
#: Such a card may have no device, so each of these has a metric and an alert of its own.
BY_CARD = {"missing", "given-up"}


def reasons_by_alert():
    rules = [
        rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
    ]
    return {
        rule["alert"]: {*"|".join(re.findall(r'reason=~?"(.*?)"', rule["expr"])).split("|")} - {""}
        for rule in rules
    }


def test_every_problem_has_an_alert_and_nothing_else_does():
    # A mode that does not fit a card is a matter of config.
    exempt = {*BY_CARD, "no-region", "management-only"}
    problems = {reason for reason in Reason if reason.is_problem} - exempt
    assert set().union(*reasons_by_alert().values()) == problems | {"cleaning"}  # if it lasts


def test_every_failure_counts_as_flapping():
    failures = {reason for reason in Reason if reason.kind is Kind.FAILED} - BY_CARD
    assert reasons_by_alert()["FpgaCardFlapping"] == failures
