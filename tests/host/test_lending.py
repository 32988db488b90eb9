import json
import os
import threading

import pytest
from attrs import evolve

from fpgaplugin.cache import Mode
from fpgaplugin.config import FunctionRule
from fpgaplugin.config.cleaning import Between, Level
from fpgaplugin.control.desk import Refusal
from fpgaplugin.drivers.xrt.synthetic import xclbin
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.node.lease import Holder, Lease, Owner
from fpgaplugin.node.upkeep.ledger import Occupant
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.programming import opened
from fpgaplugin.sim.upkeep import SimulatedUpkeep, memory
from tests.bitstreams.files import fill, put
from tests.support.trees import write
from tests.support.waiting import eventually

# Users that no machine has, whose names are therefore their numbers.
ONE, OTHER = 3_000_001, 3_000_002


def end(process):
    process.kill()
    process.wait()


async def test_a_command_gets_only_what_is_well_free_and_not_cordoned(node, hosting, command):
    node.plug(fault="hot"), node.plug(), node.plug()
    async with hosting() as host:
        await host.ask("cordon", card="dfl-port.1", reason="new fan")
        variables = await host.run(command())
        with pytest.raises(Refusal, match=r"overheated.*new fan.*dfl-port.2 is held by .*/sleep"):
            await host.run(command())

    name = f"fpgaplugin.io/fpga={node.find('dfl-port.2').address.replace(':', '-')}-port0"
    assert variables["FPGA_DEVICE_NODES"] == "/dev/dfl-port.2"
    assert (variables["FPGA_CDI_DEVICES"], variables["FPGA_CDI_FLAGS"]) == (
        name,
        f"--device={name}",
    )


async def test_a_card_that_overheated_since_the_last_poll_is_not_handed_out(node, hosting, command):
    card = node.plug()
    async with hosting(poll_interval=600) as host:
        node.fault(card, "hot")
        with pytest.raises(Refusal, match="overheated"):
            await host.run(command())
        assert host.leased() == []


async def test_several_devices_are_the_closest(node, hosting, command):
    node.plug(), node.plug(ports=2)
    async with hosting() as host:
        assert (await host.run(command(), count=2))["FPGA_DEVICE_IDS"] == "dfl-port.1,dfl-port.2"


@pytest.mark.parametrize(
    ("wish", "why"),
    [
        ({"count": 2}, "cannot give 2 devices: this host has 1"),
        ({"count": 0}, "cannot give 0 devices"),
        ({"resource": "u55c"}, f"no resource 'u55c'; choose from: .*{NLB0}"),
        ({"function": NLB3}, "no --bitstream-dir"),
    ],
)
async def test_what_can_never_be_had_is_not_waited_for(node, hosting, command, wish, why):
    node.plug()
    async with hosting() as host:
        with pytest.raises(Refusal, match=why):
            await host.run(command(), wait=True, **wish)


async def test_a_command_does_not_wait_for_itself(node, hosting, command):
    node.plug(), node.plug()
    async with hosting() as host:
        await host.run(process := command())
        with pytest.raises(Refusal, match=r"has dfl-port\.0 already"):
            await anext(host.progress(process, wait=True, count=2))
        await host.run(process, wait=True)
        assert host.leased() == ["dfl-port.0", "dfl-port.1"]


async def test_a_waiting_command_starts_when_the_holder_is_killed(node, hosting, command):
    node.plug()
    async with hosting() as host:
        await host.run(first := command())
        progress = host.progress(command(), wait=True)
        assert f"pid-{first.pid}" in (await anext(progress)).waiting
        first.kill()  # and nobody reaps it
        assert [each.variables["FPGA_DEVICE_IDS"] async for each in progress] == ["dfl-port.0"]


async def test_a_lease_ends_with_its_command_though_nobody_asks(node, hosting, command):
    node.plug()
    async with hosting() as host:
        await host.run(process := command())
        with pytest.raises(Refusal, match="still held"):
            await host.ask("release", card="dfl-port.0")
        assert "held by" in await host.ask("obstacle", card="dfl-port.0")
        end(process)
        await eventually(lambda: not host.leased())
        assert await host.ask("obstacle", card="dfl-port.0") == ""


async def test_a_process_that_has_the_card_open_keeps_the_lease(node, hosting, command):
    node.plug()
    controller, terminal = os.openpty()  # a character device that any user can make
    (node.dev / "dfl-port.0").unlink()
    (node.dev / "dfl-port.0").symlink_to(os.ttyname(terminal))
    async with hosting() as host:
        await host.run(process := command())
        end(process)
        assert "has the card runs on" in await host.ask("obstacle", card="dfl-port.0")
        os.close(terminal)
        await eventually(lambda: not host.leased())
    os.close(controller)


async def test_a_restart_neither_ends_a_lease_nor_cleans_under_it(node, hosting, command):
    card = node.plug("xrt")
    async with hosting(clean=Level.WIPE) as host:
        await host.run(process := command())
    memory(node, card).write_bytes(b"secret")
    async with hosting(clean=Level.WIPE) as host:
        assert (host.leased(), memory(node, card).read_bytes()) == ([card], b"secret")
        assert [str(each) for each in (await host.ask("status")).upkeep.values()] == ["leased"]
        end(process)
        await host.run(command())
        assert memory(node, card).read_bytes() == b""


@pytest.mark.parametrize(
    ("change", "lasts"),
    [({"boot": "another"}, False), ({"started": 1}, False), ({"pid_namespace": 1, "pid": 1}, True)],
    ids=["reboot", "reused PID", "unseen process"],
)
async def test_a_lease_is_of_one_process_of_one_boot(root, node, hosting, command, change, lasts):
    node.plug()
    async with hosting() as host:
        await host.run(command())
    (path,) = (root / "state/holds").iterdir()
    record = json.loads(path.read_text())
    owner = evolve(Owner.parse(record["owner"]), **change)
    path.write_text(json.dumps(record | {"owner": str(owner)}))

    async with hosting() as host:
        assert bool(host.leased()) == lasts


async def test_a_lease_that_cannot_be_stored_is_refused(root, node, hosting, command):
    node.plug()
    async with hosting() as host:
        write(root, {"state/holds": "a file where the folder should be"})
        with pytest.raises(Refusal, match="would not outlast a restart"):
            await host.run(command())
        assert host.leased() == []


async def test_a_lease_that_ended_as_it_was_prepared_displaces_no_other(node, hosting, command):
    node.plug()
    async with hosting() as host:
        served = host.served
        leases = served.leases_of(served.acquire([[*served.snapshot().offer.devices()]])[0])
        served.tenancy.end(leases)
        await host.run(process := command())
        with pytest.raises(AllocationError, match="ended meanwhile"):
            served.renew(leases)
        assert [lease.owner.pid for lease in served.tenancy.leases] == [process.pid]


async def test_a_renumbered_card_stays_held_and_so_does_its_old_path(node, hosting, command):
    card = node.plug(slot=0)
    async with hosting() as host:
        await host.run(command())
        node.unplug(card), node.plug(slot=1), node.plug(slot=0), node.plug(slot=2)
        await eventually(lambda: len([*host.served.snapshot().offer.devices()]) == 3)
        await eventually(
            lambda: sum(d.healthy for d in host.served.snapshot().offer.devices()) == 1
        )
        assert (await host.run(command()))["FPGA_DEVICE_IDS"] == "dfl-port.2"


async def test_a_card_is_cleaned_between_users_but_not_for_the_same(node, hosting, command):
    card, found = node.plug("xrt"), []
    async with hosting(clean=Level.WIPE, clean_between=Between.NAMESPACES) as host:
        for user in (ONE, ONE, OTHER):
            await host.run(process := command(), user)
            found.append(memory(node, card).read_bytes())
            memory(node, card).write_bytes(b"secret")
            end(process)
    assert found == [b"", b"secret", b""]


async def test_a_card_that_cannot_be_cleaned_is_not_handed_out(node, hosting, command):
    card = node.plug("xrt")
    async with hosting(clean=Level.WIPE, clean_between=Between.NAMESPACES) as host:
        await host.run(process := command(), ONE)
        end(process)
        with opened(node, card), pytest.raises(Refusal, match="open in another"):
            await host.run(command(), OTHER)
        assert host.leased() == []


@pytest.mark.parametrize("mode", [Mode.AF, Mode.REGION])
async def test_a_function_is_loaded_on_a_card_that_takes_it(root, node, hosting, command, mode):
    node.plug(interface="ab" * 16)
    card = node.plug()
    rules = (FunctionRule(function="nlb3", namespaces=(str(ONE),)),)
    async with hosting(mode=mode, bitstream_dir=fill(root / "store"), functions=rules) as host:
        with pytest.raises(Refusal, match=f"not allowed in namespace {OTHER}"):
            await host.run(command(), OTHER, function="nlb3")
        variables = await host.run(command(), ONE, function="nlb3")
        assert (variables["FPGA_PCI_ADDRESSES"], node.find(card).functions) == (card, [NLB3])
        assert all(device.healthy for device in host.served.snapshot().offer.devices())
        assert len(host.leased()) == 1


@pytest.mark.parametrize(("other", "function"), [("hot", "nlb33"), ("cordoned", "nlb3")])
async def test_a_command_does_not_wait_for_a_card_that_could_never_serve_it(
    root, node, hosting, command, other, function
):
    card = node.plug(interface="ab" * 16, fault="hot" if other == "hot" else None)
    async with hosting(bitstream_dir=fill(root / "store")) as host:
        if other == "cordoned":
            await host.ask("cordon", card=card, reason="")
        with pytest.raises(Refusal, match=f"the store has no bitstream '{function}'"):
            await anext(host.progress(command(), function=function, wait=True))


async def test_a_function_is_not_refused_while_its_card_is_reset_for_the_next_command(
    root, node, hosting, command, monkeypatch
):
    card, may_end, reset = node.plug("xrt"), threading.Event(), SimulatedUpkeep.reset
    put(root / "store/vadd.xclbin", xclbin(NLB3, "vadd"))
    begun = []

    def slow_reset(upkeep, ports):
        node.fault(card, "resetting")
        begun.append(ports)
        may_end.wait(10)
        reset(upkeep, ports)

    async with hosting(clean=Level.RESET, bitstream_dir=root / "store") as host:
        await host.run(process := command())
        monkeypatch.setattr(SimulatedUpkeep, "reset", slow_reset)
        end(process)
        await eventually(lambda: begun)
        progress = host.progress(command(), function="vadd")
        try:
            assert f"{card} is being cleaned" in (await anext(progress)).waiting
        finally:
            may_end.set()
        assert [each async for each in progress][-1].variables["FPGA_DEVICE_IDS"] == card
        assert node.find(card).functions == [NLB3]


async def test_without_a_store_a_function_picks_a_port_that_has_it(node, hosting, command):
    node.plug(), node.plug(function=NLB3)
    async with hosting() as host:
        assert (await host.run(command(), function=NLB3))["FPGA_FUNCTION_IDS"] == NLB3


@pytest.mark.parametrize(
    "asked", ["cordon", "uncordon", "forget", "release", "clean", "recover", "borrow", "end_job"]
)
async def test_a_user_may_not_do_the_administrators_work(node, hosting, asked):
    async with hosting() as host:
        with pytest.raises(Refusal, match="only the administrator"):
            await host.ask(asked, ONE)


async def test_a_user_may_list_the_cards(node, hosting):
    node.plug()
    async with hosting() as host:
        assert "dfl-port.0" in str(await host.ask("listing", ONE))


def test_a_later_command_with_the_same_pid_is_another_tenant():
    holders = frozenset([Holder("games", "pid-7", "sleep")])
    earlier, later = (
        Occupant.of(Lease(name=None, holders=holders, owner=Owner(boot="b", pid=7, started=at)))
        for at in (1, 2)
    )
    assert (earlier.is_same(earlier), earlier.is_same(later)) == (True, False)
