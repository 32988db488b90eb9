import pytest

from fpgaplugin.sim.kubelet import StandInKubelet
from tests.upkeep.yard import Yard


@pytest.fixture
def hurried(monkeypatch):
    """The waits that give a real kubelet and a real card their time."""
    for name, value in {
        "verdict.SETTLE": 0.02,
        "hearing._MINIMUM_INTERVAL": 0.005,
        "hearing._SETTLING_INTERVAL": 0.01,
        "hearing._SILENT_INTERVAL": 0.02,
        "hearing._AWAITED_INTERVAL": 0.02,
        "hearing._HELD_INTERVAL": 0.02,
        "upkeep.grounds.FAILED_FOR": 0.1,
        "upkeep.cleaner.RETRY_UNTOUCHED": (0.02, 0.05),
    }.items():
        monkeypatch.setattr(f"fpgaplugin.node.{name}", value)
    monkeypatch.setattr("fpgaplugin.sim.node._PASSING", 0.01)


@pytest.fixture
async def yard(root, node, hurried):
    async with StandInKubelet.running(root, checkpoint=True) as kubelet:
        yard = Yard(node, kubelet)
        try:
            yield yard
        finally:
            await yard.stop()
    assert yard.violations == []
