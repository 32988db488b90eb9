"""``get cards``"""

from collections.abc import Callable
from functools import partial

from attrs import frozen

from fpgaplugin.hardware import Kind, Reason
from fpgaplugin.kubectl.fleet import Answers, Silence
from fpgaplugin.kubectl.output import Row, Table, age, plain
from fpgaplugin.reports import UNCLEAN, CardReport, DeviceReport, NodeReport
from fpgaplugin.text import matches, parse_id, spellings

_HEADINGS = (
    "NODE",
    "CARD",
    "MODEL",
    "SHELL",
    "LOADED",
    "HEALTH",
    "REASON",
    "HOLDER",
    "HELD",
    "TEMP",
)
_WIDE = ("STAGE", "IN-USE", "SERIAL", "RESOURCE", "DETAIL")
_KINDS = {reason.value: reason.kind for reason in Reason}
_ONLY_IN_DETAILS = ("names", "sensors", "history")


def reasons_of(card: CardReport) -> list[str]:
    given = (each for device in card.devices for each in (device.reason, device.masked_reason))
    return [*dict.fromkeys(filter(None, given))]


def delays_of(card: CardReport) -> list[str]:
    """Why a healthy device's next pod would have to wait."""
    stages = (device.stage for device in card.devices if not device.reason)
    return [*dict.fromkeys(stage for stage in stages if stage and stage in UNCLEAN)]


def stage_of(device: DeviceReport) -> str:
    return "/".join(filter(None, (device.stage, device.cleaned)))


def health_of(card: CardReport) -> str:
    # A reason of a newer release is taken for the worst.
    kinds = {_KINDS.get(reason, Kind.FAILED) for reason in reasons_of(card)}
    if kinds - {Kind.BUSY, Kind.WITHHELD}:
        return "Unhealthy"
    return (
        "Withheld" if Kind.WITHHELD in kinds else "Busy" if kinds or delays_of(card) else "Healthy"
    )


def holders_of(card: CardReport) -> list[str]:
    names = (
        name
        for hold in card.holds
        for name in [f"{pod.namespace}/{pod.name}" for pod in hold.pods] or ["<unnamed>"]
    )
    return [*dict.fromkeys(names)]


def details_of(card: CardReport) -> list[str]:
    given = (each for device in card.devices for each in (device.detail, device.masked_detail))
    return [*dict.fromkeys(filter(None, [*given, *(hold.waiting_for for hold in card.holds)]))]


def answers_to(card: CardReport, name: str) -> bool:
    names = [*spellings([card.id]), card.serial, *card.names, *(d.id for d in card.devices)]
    return matches(name.strip().removeprefix("/dev/"), names)


def as_item(node: str, card: CardReport) -> dict[str, object]:
    return {"node": node, "health": health_of(card)} | plain(card)


@frozen(kw_only=True)
class Filter:
    idle: bool = False
    unused: bool = False
    unhealthy: bool = False
    shell: str | None = None
    #: Of a holder.
    namespace: str | None = None
    #: Each is a node, a card, or ``NODE/CARD``.
    names: tuple[str, ...] = ()

    def passes(self, node: str, report: NodeReport, card: CardReport) -> bool:
        healthy = not reasons_of(card)
        is_idle = healthy and report.holders_known and not (card.holds or delays_of(card))
        namespaces = (pod.namespace for hold in card.holds for pod in hold.pods)
        return not (
            (self.idle and not is_idle)
            or (self.unused and not (card.holds and card.in_use is False))
            or (self.unhealthy and healthy)
            or (self.shell and not self._has_shell(card))
            or (self.namespace and self.namespace not in namespaces)
            or (self.names and not any(_is_meant(name, node, card) for name in self.names))
        )

    def _has_shell(self, card: CardReport) -> bool:
        shell = self.shell or ""
        return matches(shell, [card.shell]) or matches(f"*{shell}*", [card.shell])


def _is_meant(name: str, node: str, card: CardReport) -> bool:
    its_node, slash, its_card = name.partition("/")
    if slash:
        return matches(its_node, [node]) and answers_to(card, its_card)
    return matches(name, [node]) or answers_to(card, name)


def _brief(name: str | None, wide: bool) -> str | None:
    return name[:8] if name and not wide and parse_id(name) else name


def _row(node: str, report: NodeReport, card: CardReport, wide: bool) -> Row:
    loaded = dict.fromkeys(_brief(name, wide) or "" for d in card.devices for name in d.loaded)
    since = min((hold.since for hold in card.holds if hold.since), default=None)
    degrees = card.temperature_celsius
    steady = [
        node,
        card.id,
        card.model,
        _brief(card.shell, wide),
        ",".join(loaded),
        health_of(card),
        ",".join(dict.fromkeys([*reasons_of(card), *delays_of(card)])),
        ",".join(holders_of(card)) or (None if report.holders_known else "<unknown>"),
    ]
    passing = [age(since) if since else None, None if degrees is None else f"{degrees:.0f}C"]
    more = (
        [
            ",".join(dict.fromkeys(filter(None, map(stage_of, card.devices)))),
            {True: "yes", False: "no", None: "<unknown>"}[card.in_use],
            card.serial,
            ",".join(dict.fromkeys(device.resource for device in card.devices if device.resource)),
            "; ".join(details_of(card)),
        ]
        if wide
        else []
    )
    item = partial(_brief_item, node, report, card)
    return Row((node, card.id), [*steady, *passing, *more], item, gist=(steady, more))


def _brief_item(node: str, report: NodeReport, card: CardReport) -> dict[str, object]:
    item = {key: value for key, value in as_item(node, card).items() if key not in _ONLY_IN_DETAILS}
    return item | {"holders_known": report.holders_known}


def _marked(silence: Silence, wide: bool) -> Row:
    cells = [silence.node, "<unknown>", None, None, None, "Unknown", silence.reason, *[None] * 3]
    more = [*[None] * (len(_WIDE) - 1), silence.detail] if wide else []
    return Row((silence.node,), [*cells, *more], gist=silence.reason)


def table(answers: Answers[NodeReport], wanted: Filter, wide: bool) -> Table:
    """A node that has not answered is marked under any filter, since its cards may be meant."""
    rows = [_marked(silence, wide) for silence in answers.silences]
    left_out: dict[tuple[str, ...], Callable[[], Row]] = {}
    for node, report in answers.by_node.items():
        for card in report.cards:
            if wanted.passes(node, report, card):
                rows.append(_row(node, report, card, wide))
            else:
                left_out[node, card.id] = partial(_row, node, report, card, wide)
    headings = [*_HEADINGS, *(_WIDE if wide else ())]
    return Table(headings, sorted(rows, key=lambda row: row.key), answers.silences, left_out)
