import pytest
from attrs import evolve

from fpgaplugin.cache import Mode, Reason
from fpgaplugin.config import Publication
from fpgaplugin.sim import NLB3
from tests.support.names import AF0
from tests.support.pci_trees import u30_chip
from tests.support.waiting import eventually

EVENTS = (Publication.EVENTS,)


@pytest.fixture
def cards(node, server):
    for name in ("holder", "other"):
        server.put("pods", {"metadata": {"name": name, "namespace": "default", "uid": f"u-{name}"}})
    return node.plug(), node.plug()


async def told(server, count):
    await eventually(lambda: len(server.all("events")) >= count)
    return [(event["involvedObject"]["uid"], event["reason"]) for event in server.all("events")]


async def until_reason(running, card, reason):
    def reasons():
        devices = running.cache.snapshot.offer.devices()
        return {device.fault and device.fault.reason for device in devices if device.card == card}

    await eventually(lambda: reasons() == {reason})


async def test_the_node_and_the_holder_hear_of_failure_and_recovery(
    node, server, cards, publishing
):
    async with publishing(publish=EVENTS) as running:
        await running.hold("holder", AF0, "dfl-port.0")
        await running.hold("other", AF0, "dfl-port.1")
        node.fault(cards[0], "fatal")
        assert await told(server, 2) == [("node-1", "FPGAFailed"), ("u-holder", "FPGAFailed")]
        node.heal(cards[0])
        assert (await told(server, 4))[2:] == [
            ("node-1", "FPGARecovered"),
            ("u-holder", "FPGARecovered"),
        ]
    failed, _, recovered, _ = server.all("events")
    assert failed["message"].startswith(f"dfl-port.0 on {cards[0]} has failed (fatal-error: ")
    assert (failed["type"], recovered["type"]) == ("Warning", "Normal")


@pytest.mark.parametrize("fault", ["dead", "hot", "garbled", "no-node", "unbound"])
@pytest.mark.parametrize("mode", [Mode.AF, Mode.REGION])
async def test_each_kind_of_fault_is_told_and_taken_back(
    node, server, cards, publishing, mode, fault
):
    def latest():
        events = [e for e in server.all("events") if e["involvedObject"]["name"] == "holder"]
        return events and events[-1]["reason"]

    async with publishing(publish=EVENTS, mode=mode) as running:
        await eventually(lambda: running.attempts("events"))
        device = next(d for d in running.cache.snapshot.offer.devices() if d.card == cards[0])
        await running.hold("holder", device.resource, device.id)
        node.fault(cards[0], fault)
        running.cache.rescan()
        await eventually(lambda: latest() == "FPGAFailed")
        node.heal(cards[0])
        running.cache.rescan()
        await eventually(lambda: latest() == "FPGARecovered")


async def test_a_u30_that_gets_its_lower_chip_back_is_not_said_to_have_gone(
    root, node, server, publishing
):
    low, high = "0000:00:1e.0", "0000:00:1f.0"

    def messages():
        return [event["message"] for event in server.all("events")]

    async with publishing(publish=EVENTS) as running:
        u30_chip(root, low, 128)
        u30_chip(root, high, 129)
        running.cache.rescan()
        await until_reason(running, low, None)
        (link := node.sysfs / "bus/pci/devices" / low).resolve().rename(root / "pulled")
        link.unlink()
        running.cache.rescan()
        await eventually(lambda: any(m.startswith(f"{high} has failed") for m in messages()))
        before = len(messages())
        u30_chip(root, low, 128)
        running.cache.rescan()
        await until_reason(running, low, None)
        # A later event, after which all that the return caused has been sent.
        last = node.plug(fault="fatal")
        await eventually(lambda: any(last in message for message in messages()))
    assert not [m for m in messages()[before:] if m.startswith(f"{high} has failed (missing")]


async def test_the_holder_hears_that_its_card_has_gone(node, server, cards, publishing):
    async with publishing(publish=EVENTS) as running:
        await running.hold("holder", AF0, "dfl-port.0")
        await eventually(lambda: running.attempts("events"))
        node.unplug(cards[0])
        await eventually(
            lambda: any(
                "gone from the node" in event["message"]
                for event in server.all("events")
                if event["involvedObject"]["name"] == "holder"
            )
        )


async def test_what_an_operator_does_is_no_failure(node, server, cards, publishing):
    def failures():
        return [e["message"] for e in server.all("events") if e["reason"] != "FPGADraining"]

    async with publishing(publish=EVENTS) as running:
        await running.hold("holder", AF0, "dfl-port.0")
        node.program(cards[0], NLB3)
        await until_reason(running, cards[0], Reason.HELD)
        for change in (
            lambda: running.cache.set_policy(evolve(running.cache.policy, mode=Mode.REGION)),
            lambda: running.cache.set_cordons({cards[0]: "to be replaced"}),
            lambda: node.unplug(cards[0]),
        ):
            await eventually(lambda: running.attempts("events"))
            before = running.attempts("events")
            change()
            await eventually(lambda before=before: running.attempts("events") > before)
        node.fault(cards[1], "hot")
        await eventually(failures)
    assert [cards[1] in message for message in failures()] == [True]


async def test_only_the_holder_hears_of_a_drain_and_of_its_end(node, server, cards, publishing):
    card = node.plug(ports=2)
    async with publishing(publish=EVENTS) as running:
        await running.hold("holder", AF0, "dfl-port.2", "dfl-port.3")
        await running.hold("other", AF0, "dfl-port.1")
        running.cache.set_cordons({card: "new shell", cards[0]: "idle"})
        await told(server, 1)
        running.cache.set_cordons({})
        assert await told(server, 2) == [
            ("u-holder", "FPGADraining"),
            ("u-holder", "FPGAUncordoned"),
        ]
    assert f"{card} is being drained (cordoned: new shell)" in server.all("events")[0]["message"]


async def test_a_pod_that_is_being_drained_still_hears_of_a_failure(
    node, server, cards, publishing
):
    async with publishing(publish=EVENTS) as running:
        await running.hold("holder", AF0, "dfl-port.0")
        running.cache.set_cordons(dict.fromkeys(cards, "new shell"))
        await told(server, 1)
        node.fault(cards[1], "hot")  # nobody has it, so it may be being worked on
        node.fault(cards[0], "hot")
        await told(server, 3)
        node.heal(cards[0])
        heard = [reason for uid, reason in await told(server, 5) if uid == "u-holder"]
    assert heard == ["FPGADraining", "FPGAFailed", "FPGARecovered"]
    assert [event for event in server.all("events") if cards[1] in event["message"]] == []


async def test_an_outage_loses_no_event_and_doubles_none(node, server, cards, publishing):
    server.fail(503, "get", "pods", times=2)
    server.fail(503, "create", times=2)
    async with publishing(publish=EVENTS) as running:
        await running.hold("holder", AF0, "dfl-port.0")
        node.fault(cards[0], "fatal")
        assert await told(server, 2) == [("node-1", "FPGAFailed"), ("u-holder", "FPGAFailed")]
    assert len({r.body["metadata"]["name"] for r in server.seen("create", "events")}) == 2


@pytest.mark.parametrize("status", [403, 404])
async def test_a_pod_that_cannot_be_told_holds_nothing_up(
    node, server, cards, publishing, caplog, status
):
    server.fail(status, "get", "pods")
    async with publishing(publish=EVENTS) as running:
        await running.hold("holder", AF0, "dfl-port.0")
        node.fault(cards[0], "fatal")
        await told(server, 1)
        node.heal(cards[0])
        assert await told(server, 2) == [("node-1", "FPGAFailed"), ("node-1", "FPGARecovered")]
    assert ("the permission 'get' on 'pods'" in caplog.text) == (status == 403)
