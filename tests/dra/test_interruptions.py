"""A kill, a deadline or a senseless answer, at each point where one could do harm."""

import asyncio
import signal
import sys
import threading

import grpc
import pytest

from fpgaplugin.boot import this_boot
from fpgaplugin.cache import Mode
from fpgaplugin.frontends.dra.claims import Assignment
from fpgaplugin.frontends.dra.prepared import (
    PreparedClaim,
    PreparedClaims,
    driver_folder,
    recorded_claims,
)
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.state.records import Records
from tests.dra.cluster import CARD0, PORT0
from tests.dra.test_prepare import ASKS_NLB3, claim_spec, daemon_with, records, stock
from tests.support.waiting import eventually

DYING = """
import os, pkgutil, signal, fpgaplugin.cli
owner = pkgutil.resolve_name("fpgaplugin.{owner}")
step = getattr(owner, "{step}")
def dying(*arguments, **more):
    if os.path.exists("{armed}"):
        os.kill(os.getpid(), signal.SIGKILL)
    return step(*arguments, **more)
setattr(owner, "{step}", dying)
fpgaplugin.cli.main()
"""
# Each is entered just after the change before it has been made.
STEPS = [
    ("prepare", "sim.programming:SimulatedEngine", "program"),
    ("prepare", "bitstreams.history:History", "accept"),
    ("prepare", "frontends.dra.prepared:PreparedClaims", "put"),
    ("prepare", "frontends.dra.specs", "write_spec"),
    ("prepare", "frontends.dra.service", "cdi_name"),
    ("unprepare", "frontends.dra.prepared:PreparedClaims", "remove"),
    ("unprepare", "frontends.dra.specs", "write_spec"),
    ("unprepare", "frontends.dra.service:api", "Release"),
]


async def test_a_kill_at_any_step_is_put_right_by_the_retry(root, node, cluster, driver):
    """Each daemon first finishes what the one before it was killed in."""
    card, armed = node.plug(), root / "armed"
    flags = "--mode=region", stock(root), f"--state-dir={root / 'state'}"
    claim = cluster.claim("tenant", CARD0, configs=ASKS_NLB3)

    async def prepare():
        container = cluster.container(await cluster.prepare(claim))
        assert (container["nodes"], container["FPGA_FUNCTION_IDS"]) == ({"/dev/dfl-port.0"}, NLB3)
        assert node.find(card).functions == [NLB3]

    async def unprepare():
        assert not (await cluster.unprepare(claim)).error
        assert not claim_spec(root).exists()
        assert not list(records(root).glob("*"))

    retry = unprepare
    for call, owner, step in STEPS:
        command = sys.executable, "-c", DYING.format(owner=owner, step=step, armed=armed), "serve"
        async with driver(*flags, command=command) as daemon:
            await retry()
            if call == "unprepare":
                await prepare()
            else:
                await unprepare()
                node.program(card, NLB0)
            armed.touch()
            with pytest.raises(grpc.aio.AioRpcError):
                await getattr(cluster, call)(claim)
            assert await daemon.process.wait() == -signal.SIGKILL, step
        armed.unlink()
        retry = prepare if call == "prepare" else unprepare
    async with driver(*flags):
        await retry()


async def test_a_record_that_is_written_after_the_deadline_is_not_lost_sight_of(root, monkeypatch):
    writing, may_finish, put = threading.Event(), threading.Event(), Records.put

    def slowly(*arguments):
        writing.set()
        assert may_finish.wait(30)
        put(*arguments)

    monkeypatch.setattr(Records, "put", slowly)
    claim = PreparedClaim(
        uid="uid",
        namespace="default",
        name="tenant",
        mode=Mode.AF,
        assignments=(Assignment(request="fpga", device=PORT0),),
        boot=this_boot(),
    )
    store = PreparedClaims(driver_folder(root), changed=lambda: None)
    call = asyncio.create_task(store.put(claim))
    await eventually(writing.is_set)
    call.cancel()
    may_finish.set()
    with pytest.raises(asyncio.CancelledError):
        await call
    await eventually(lambda: recorded_claims(root) == [claim])
    await store.remove(claim.uid)
    assert recorded_claims(root) == []


async def test_senseless_answers_stop_nothing_and_free_nothing(root, node, cluster, driver):
    node.plug(ports=2)
    claim = cluster.claim("tenant", PORT0)
    cluster.api.fail(200, "list", times=1, body=b'{"metadata": {}, "items": [{}]}')
    cluster.api.fail(200, "get", "nodes", times=2, body=b"{}")
    async with driver(command=daemon_with("sweeper", "_INTERVAL", 0.05)) as daemon:
        for kind in ("ResourceSlice", "Node"):
            await daemon.logged(f"{kind} makes no sense")
        await eventually(cluster.offered)
        prepared = await cluster.prepare(claim)

        cluster.api.fail(200, "get", "resourceclaims", body=b"{}")
        cluster.run_pod("unrecorded", cluster.claim("other", f"{CARD0}-port1"))
        await eventually(lambda: sum("cannot recover" in line for line in daemon.log) > 3)
        assert await cluster.prepare(claim) == prepared
        assert cluster.container(prepared)
