"""Synthetic reports."""

import time

from fpgaplugin.reports import CardReport, DeviceReport, HoldReport, NodeReport
from fpgaplugin.routes import CARDS_ROUTE, DETAILS_ROUTE
from fpgaplugin.tenant import PodName

U55C = "example.com/u55c"


def held_by(namespace, name, uid=""):
    pods = (PodName(namespace, name, uid),)
    return (HoldReport(who=f"{namespace}/{name}/main", pods=pods, since=time.time() - 7500),)


def card(bus, reason=None, detail=None, **more):
    address = f"0000:{bus}:00.1"
    device = DeviceReport(id=address, resource=U55C, reason=reason, detail=detail, loaded=("vadd",))
    facts = {"model": "U55C", "shell": "xilinx_u55c_3", "temperature_celsius": 45.2}
    return CardReport(id=address, devices=(device,), **facts | more)


def routes(*cards, holders_known=True):
    report = NodeReport(version="1", holders_known=holders_known, cards=cards)
    return {CARDS_ROUTE: report, DETAILS_ROUTE: report}
