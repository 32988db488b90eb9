import json
import threading

import pytest
import yaml
from attrs import evolve

from fpgaplugin import reports
from fpgaplugin.kubectl import api, commands
from fpgaplugin.reports import FindingReport, Happening, SensorReport
from fpgaplugin.routes import CARDS_ROUTE, FINDINGS_ROUTE
from tests.kubectl.samples import card, held_by, routes
from tests.support.fleet import refusal


@pytest.fixture
def two_nodes(fleet):
    first = routes(
        card("01", serial="S1"),
        card("02", holds=held_by("team-a", "train"), in_use=False),
        card("03", "overheated", "the die is hot"),
    )
    second = routes(
        card("01", "cordoned", "new shell", shell="xilinx_u250_4"),
        card("02", holds=held_by("team-b", "infer"), in_use=True),
    )
    fleet.add_node("b", second, {"rack": "2"})
    fleet.add_node("a", first, {"rack": "1"})
    return first


def test_a_card_is_one_plain_row(two_nodes, fpga):
    shown = fpga("get cards")
    assert shown.out.splitlines()[:4] == [
        "NODE   CARD           MODEL   SHELL           LOADED   HEALTH      REASON       HOLDER"
        "         HELD     TEMP",
        "a      0000:01:00.1   U55C    xilinx_u55c_3   vadd     Healthy     <none>       <none>"
        "         <none>   45C",
        "a      0000:02:00.1   U55C    xilinx_u55c_3   vadd     Healthy     <none>       "
        "team-a/train   2h5m     45C",
        "a      0000:03:00.1   U55C    xilinx_u55c_3   vadd     Unhealthy   overheated   <none>"
        "         <none>   45C",
    ]
    assert shown.rows[3][5:7] == ["Withheld", "cordoned"]
    assert fpga("get cards --no-headers").out.startswith("a ")
    assert "the die is hot" in fpga("get cards -o wide").out


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("get cards --idle", "a/01"),
        ("get cards --unused", "a/02"),
        ("get cards --unhealthy", "a/03 b/01"),
        ("get cards --shell U250", "b/01"),
        ("get cards --shell *u55c* --unhealthy", "a/03"),
        ("get cards -n team-b", "b/02"),
        ("-n=team-b get card", "b/02"),
        ("get cards -l rack=2", "b/01 b/02"),
        ("get cards b a/03:00.1 s1", "a/01 a/03 b/01 b/02"),
    ],
)
def test_filters(two_nodes, fpga, words, expected):
    assert " ".join(f"{row[0]}/{row[1][5:7]}" for row in fpga(words).rows) == expected


def test_a_card_is_not_called_idle_while_holders_are_not_known(fleet, fpga):
    fleet.add_node("a", routes(card("01"), holders_known=False))
    assert fpga("get cards").rows[0][7] == "<unknown>"
    assert fpga("get cards --idle").out == ""


def test_all_namespaces_is_taken_as_kubectl_takes_it(two_nodes, fpga):
    assert fpga("-n team-a get cards -A").out == fpga("get cards").out
    assert "one namespace at a time" in fpga("get functions -A", status=2).err


@pytest.mark.parametrize("since", [float("inf"), float("nan"), 1e30, -1e30])
@pytest.mark.parametrize("form", ["wide", "json"])
def test_a_time_that_no_calendar_has_costs_only_its_node(two_nodes, fleet, fpga, since, form):
    cards = [{"id": "0000:01:00.1", "holds": [{"who": "a pod", "since": since}]}]
    fleet.add_node("odd", {CARDS_ROUTE: {"version": "1", "holders_known": True, "cards": cards}})
    shown = fpga("get cards -o", form).out
    assert ("bad-answer" in shown, "team-b" in shown) == (True, True)


def test_json_and_yaml_say_the_same(two_nodes, fpga):
    document = fpga("get cards -o=json").json()
    assert yaml.safe_load(fpga("get cards -oyaml").out) == document
    held = document["items"][1]
    assert (held["node"], held["health"], held["in_use"]) == ("a", "Healthy", False)
    assert held["holds"][0]["since"].endswith("Z")


def test_a_node_that_cannot_answer_is_one_marked_row(fleet, fpga):
    fleet.add_node("well", routes(card("01")))
    fleet.add_node("older", {})
    fleet.add_node("down", lambda route: refusal(503, "connection refused"))
    fleet.add_node("gone", lambda route: refusal(404, "the pod is not found"))
    fleet.add_node("garbled", lambda route: (200, b'{"cards": 3}'))
    waiting = {"name": "fpgaplugin", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    fleet.add_node("crashing", routes(card("01")))["status"]["containerStatuses"] = [waiting]

    assert {row[0]: row[6] for row in fpga("get cards --idle").rows} == {
        "well": "<none>",
        "older": "older-release",
        "down": "node-down",
        "gone": "node-down",
        "garbled": "bad-answer",
        "crashing": "node-down",
    }
    assert "CrashLoopBackOff" in fpga("get cards -o json").json()["unanswered"][0]["detail"]


def test_a_node_that_never_answers_is_given_up_on(fleet, fpga):
    fleet.add_node("slow", lambda route: fleet.stopped.wait() and (200, b""))
    assert fpga("get cards --request-timeout 20ms").rows[0][5:7] == ["Unknown", "node-slow"]


def test_a_newer_daemons_fields_and_reasons_do_no_harm(fleet, fpga):
    report = json.loads(reports.encode(routes(card("01", "molten"))[CARDS_ROUTE]))
    report["cards"][0]["colour"] = "red"
    fleet.add_node("a", {CARDS_ROUTE: report})
    assert fpga("get cards").rows[0][5:7] == ["Unhealthy", "molten"]


def test_nodes_are_asked_side_by_side_but_not_all_at_once(fleet, fpga, monkeypatch):
    monkeypatch.setattr(api, "CONCURRENCY", 3)
    together, fleet.latency = threading.Barrier(3, timeout=30), 0.01

    def daemon(route):
        together.wait()
        return 200, reports.encode(routes(card("01"))[route]).encode()

    for number in range(9):
        fleet.add_node(f"n{number}", daemon)
    assert [row[5] for row in fpga("get cards --request-timeout 0").rows] == ["Healthy"] * 9
    assert fleet.most_at_once == 3


def test_of_two_pods_on_a_node_the_one_that_stays_is_asked(fleet, fpga):
    staying = fleet.add_node("a", routes(card("01")))
    leaving = staying["metadata"] | {"name": "old", "deletionTimestamp": "2026-01-01T00:00:00Z"}
    fleet.objects["pods"].append(staying | {"metadata": leaving})
    assert [row[5] for row in fpga("get cards").rows] == ["Healthy"]


def test_text_from_a_node_stays_text(fleet, fpga, monkeypatch):
    evil = "\x1b[2J\nx"
    history = (Happening(0, evil),)
    findings = {FINDINGS_ROUTE: [dict.fromkeys(("severity", "subject", "reason", "cause"), evil)]}
    fleet.add_node("a", routes(card("01", evil, evil, model=evil, history=history)) | findings)
    for words in ("get cards -o wide", "describe card a/01:00.1", "doctor"):
        out = fpga(words).out
        assert ("\x1b" in out, r"\x1b[2J\nx" in out) == (False, True)
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[31mUnhealthy" in fpga("get cards").out


def test_a_watch_shows_what_changes_and_outlasts_an_outage(two_nodes, fleet, fpga, monkeypatch):
    def warmer():
        two_nodes.update(routes(card("01", serial="S1", temperature_celsius=60), card("02")))

    def stop():
        raise KeyboardInterrupt

    steps = iter([lambda: fleet.forbidden.add("pods"), fleet.forbidden.clear, warmer, stop])

    async def sleep(seconds):
        next(steps)()

    monkeypatch.setattr(commands, "sleep", sleep)
    shown = fpga("get cards -w", status=130)
    assert [row[:3] + row[7:8] for row in shown.rows[5:]] == [
        ["a", "0000:02:00.1", "U55C", "<none>"],
        ["a", "0000:03:00.1", "<gone>", "<none>"],
    ]
    assert shown.err.count("warning") == 1


@pytest.fixture
def watch(fleet, fpga, monkeypatch):
    """Watches one node, which gives each of these answers in turn."""

    def through(flags, first, *later):
        answers, rest = dict(first), [*later]
        fleet.add_node("a", answers)

        async def sleep(seconds):
            if not rest:
                raise KeyboardInterrupt
            answers.clear()
            answers.update(rest.pop(0))

        monkeypatch.setattr(commands, "sleep", sleep)
        return [(row[1], row[2], row[5]) for row in fpga(f"get cards -w {flags}", status=130).rows]

    return through


def test_a_card_that_leaves_a_watchs_filter_is_not_said_to_be_gone(watch):
    well = routes(card("01"))
    assert watch("--unhealthy", routes(card("01", "overheated")), well, well) == [
        ("0000:01:00.1", "U55C", "Unhealthy"),
        ("0000:01:00.1", "U55C", "Healthy"),
    ]


def test_a_watch_shows_what_went_while_its_node_was_silent(watch):
    assert watch("", routes(card("01"), card("02")), {}, {}, routes(card("01")))[2:] == [
        ("<unknown>", "<none>", "Unknown"),
        ("0000:01:00.1", "U55C", "Healthy"),
        ("0000:02:00.1", "<gone>", "<none>"),
    ]


def test_describe_shows_sensors_and_history(fleet, fpga):
    die = SensorReport(
        quantity="temperature", source="xmc", sensor="die", value=45, limits={"crit": 92}
    )
    its = card("01", serial="S1", sensors=(die,), history=(Happening(0, "held by a/p"),))
    fleet.add_node("a", routes(card("02"), its))
    rows = fpga("describe card s1").rows
    assert ["temperature", "xmc", "die", "45", "C", "crit", "92"] in rows
    assert (rows[-1][0], rows[-1][-1]) == ("1970-01-01T00:00:00Z", "a/p")
    assert fpga("describe card a/01:00.1 -o json").json()["serial"] == "S1"


def test_doctor_groups_one_trouble_on_many_cards(fleet, fpga):
    def dead(address):
        fix = f"run `fpgaplugin drain {address}`"
        return FindingReport(
            severity="problem", subject=address, reason="dead", cause="ones", fix=fix
        )

    fine = FindingReport(severity="ok", subject="node", reason="kubelet", cause="it answers")
    fleet.add_node("a", {FINDINGS_ROUTE: [fine, dead("0000:01:00.1")]}, {"rack": "1"})
    fleet.add_node("b", {FINDINGS_ROUTE: [fine, dead("0000:02:00.1")]})
    held = FindingReport(severity="note", subject="0000:01:00.1", reason="held", cause="in use")
    fleet.add_node("c", {FINDINGS_ROUTE: [fine, held]}, {"rack": "2"})
    fleet.add_node("d", {})
    lines = fpga("doctor", status=1).out.splitlines()
    assert lines[:3] == [
        "problem: dead: ones",
        "  on:  a/0000:01:00.1, b/0000:02:00.1",
        "  fix: run `kubectl fpga drain NODE/CARD`",
    ]
    assert (lines[5], lines[-1]) == ("  on:  d", "3 problems found on 4 nodes.")
    assert fpga("doctor -l rack=2").out == "No problems found on 1 node.\n"
    assert "it answers" in fpga("doctor -l rack=2 -o wide").out


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("get crads", 2, "did you mean cards?"),
        ("get resources --idle", 2, "--idle is only for `get cards`"),
        ("get cards -o table", 2, "'wide', 'json', 'yaml'"),
        ("get cards --request-timeout soon", 2, "expected a duration"),
        ("get cards nothing", 1, "none of the cards is called 'nothing'"),
        ("get cards --plugin-namespace other", 1, "no pod in the namespace other"),
        ("get cards --plugin-namespace ../nodes", 2, "is not a name that Kubernetes allows"),
        ("describe card a/", 2, "neither a serial number nor NODE/CARD"),
        ("describe card aa/01:00.1", 2, "did you mean a?"),
        ("describe card a/09:00.1", 2, "choose from: 0000:01:00.1, 0000:02:00.1"),
        ("describe card 03:00.1", 2, "choose from: a/0000:03:00.1"),
        ("describe card S9", 2, "no card has the serial number 'S9'"),
    ],
)
def test_a_mistake_is_named(two_nodes, fpga, words, status, said):
    assert said in fpga(words, status=status).err


@pytest.mark.parametrize("right", ["pods", "proxy"])
def test_without_the_right_the_command_fails_and_says_whose_it_is(two_nodes, fleet, fpga, right):
    fleet.forbidden.add(right)
    assert "this command is for operators" in fpga("get cards", status=1).err


def test_a_card_that_is_offered_while_it_is_cleaned_is_busy_and_not_idle(fleet, fpga):
    def at(bus, **upkeep):
        return evolve(card(bus), devices=(evolve(card(bus).devices[0], **upkeep),))

    fleet.add_node("a", routes(at("01", stage="cleaning"), at("02", stage="free", cleaned="wiped")))
    assert [[*row[5:7], row[10]] for row in fpga("get cards -o wide").rows] == [
        ["Busy", "cleaning", "cleaning"],
        ["Healthy", "<none>", "free/wiped"],
    ]
    assert [row[1] for row in fpga("get cards --idle").rows] == ["0000:02:00.1"]
