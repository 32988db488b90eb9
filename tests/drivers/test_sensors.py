"""Which numbers are believed, on synthetic trees in the shapes of an N6001 and a D5005."""

import asyncio
import json
import re

import pytest

from fpgaplugin import drivers
from fpgaplugin.cache import Quantity, SensorRule
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.intel_trees import CARD, Tree
from tests.support.metrics import scrape, until_metric
from tests.support.names import AF3, REGION
from tests.support.trees import write

DIE, INLET, REGULATOR = "temp2", "temp1", "temp11"
WRAPPED = 4294711296


@pytest.fixture
def d5005(root):
    return Tree(root, "d5005")


def taken(snapshot):
    set_aside = []
    return list(drivers.readings(snapshot.inventory[CARD], set_aside.append)), set_aside


def is_hot(tree, *rules):
    fault = tree.look(sensors=rules).inventory[CARD].fault
    assert fault is None or fault.reason == "overheated"
    return fault is not None


@pytest.mark.parametrize(
    ("channel", "files", "hot"),
    [
        (DIE, {"input": 99_500}, False),
        *((DIE, {"input": n}, True) for n in (100_000, 120_000, 127_000, 180_000, 240_000)),
        *((DIE, {"input": n}, False) for n in (WRAPPED, 255_000, 65_535_000, -256_000, "x")),
        # A die keeps a limit, whatever becomes of its own.
        *((DIE, {"input": 100_000, "crit": n}, True) for n in (0, 17_500, 200_000, WRAPPED, "")),
        *((DIE, {"input": 99_000, "crit": n}, False) for n in (0, 17_500, -1, "!EIO")),
        (REGULATOR, {"input": 120_000}, False),
        (REGULATOR, {"input": 125_000}, True),
        (INLET, {"input": 40_000, "crit": 35_000}, False),
        # Either of the warning level and the critical one may be the wrong one.
        (INLET, {"input": 74_000, "max": 85_000, "crit": 75_000}, False),
        (INLET, {"input": 80_000, "max": 85_000, "crit": 75_000}, True),
        (DIE, {"input": 99_000, "max": 120_000, "crit": 88_000}, True),
    ],
)
def test_heat(d5005, channel, files, hot):
    for name, value in files.items():
        d5005.set(f"{channel}_{name}", value)
    assert is_hot(d5005) == hot


@pytest.mark.parametrize(
    ("file", "value", "limit"),
    [
        *(("temp5_input", n, None) for n in (0, -1, 32, -273_000, WRAPPED, "hot")),
        ("in5_input", 65_535, None),
        ("curr5_input", 2**32 - 1, None),
        ("power5_input", 65_535_000_000, None),
        ("power5_input", -5, None),
        ("fan5_input", 65_535, None),
        ("energy5_input", 2**64 - 1, None),
        ("in8_min", 2**32 - 1, "min"),
        ("curr7_max", 2**31, "max"),
        ("temp1_max", 500, "max"),
    ],
)
def test_every_quantity_is_judged(d5005, file, value, limit):
    before, none = taken(d5005.look())
    write(d5005.path("hwmon4"), {file: f"{value}\n"})
    after, (set_aside,) = taken(d5005.look())
    assert (none, set_aside.limit, len(after)) == ([], limit, len(before))
    assert sum(len(r.limits) for r in before) - sum(len(r.limits) for r in after) == bool(limit)


@pytest.mark.parametrize(
    ("label", "hot"),
    [
        ("FPGA E-Tile Temperature [Remote]", True),
        ("CPU Package Temperature", True),
        ("CPU Core 3 Temperature", True),
        ("FPGA Core Voltage VR Temperature", False),
        ("Board Top Near FPGA Temperature", False),
    ],
)
def test_only_a_die_gets_a_limit_in_place_of_its_own(d5005, label, hot):
    write(
        d5005.path("hwmon4"), {"temp5_label": label, "temp5_input": "101000", "temp5_crit": "1500"}
    )
    assert is_hot(d5005) == hot


def test_a_link_or_a_power_state_that_cannot_be_is_reported(d5005):
    write(d5005.path(CARD), {"current_link_width": "63\n"})
    d5005.set("power_state", "0xf")
    assert [value.sensor for value in taken(d5005.look())[1]] == ["link_width", "power_state"]


def test_frost_is_believed(d5005):
    d5005.set(f"{INLET}_input", -5000)
    assert -5 in [reading.value for reading in taken(d5005.look())[0]]


def test_sensors_are_found_at_any_depth(d5005):
    chip = d5005.path("spi4.0") / "/".join(["bus"] * 40) / "hwmon/hwmon9"
    write(chip, {"temp1_input": "95000", "temp1_crit": "90000"})
    assert is_hot(d5005)


def test_list_and_doctor_on_an_n6001(root):
    tree = Tree(root, "n6001")
    (device,) = json.loads(tree.run("list", "--mode=region", "-o", "json").stdout)["devices"]
    assert (device["healthy"], device["temperature_celsius"]) == (True, 57)
    notes = [line for line in tree.run("doctor").stdout.splitlines() if "implausible" in line]
    names = [re.search("note .*?'(.*?)'", line)[1] for line in notes]
    assert names == ["Board Power", "Columbiaville Die Temperature", "QSFP1 Temperature", "temp1"]


async def test_serving_an_n6001(root):
    tree = Tree(root, "n6001")
    async with StandInKubelet.running(root) as kubelet, tree.serve("--mode=region") as daemon:
        await kubelet.until(lambda: kubelet.view == {REGION: {"dfl-fme.0": "Healthy"}})
        await until_metric(daemon, "sensors_up", 1)
        metrics = await scrape(daemon)
    assert sorted(s.value for s in metrics.series("temperature_celsius")) == [46, 48, 53, 57]
    assert {s.value for s in metrics.series("temperature_limit_celsius")} == {83, 88, 90, 100}
    assert metrics.series("power_watts") == []


@pytest.mark.parametrize(
    ("file", "nonsense"),
    [("input", WRAPPED), ("input", 0), ("input", "!EIO"), ("crit", 17_500), ("input", None)],
)
async def test_nonsense_does_not_clear_a_hot_card(root, d5005, file, nonsense):
    async with StandInKubelet.running(root) as kubelet, d5005.serve() as daemon:
        await kubelet.until(lambda: kubelet.view == {AF3: {"dfl-port.0": "Healthy"}})
        d5005.set(f"{INLET}_input", 120_000)
        await kubelet.until(lambda: kubelet.view == {AF3: {"dfl-port.0": "Unhealthy"}})

        chip = d5005.path("hwmon4")
        if nonsense is None:
            (chip / f"{INLET}_{file}").unlink()
        else:
            d5005.set(f"{INLET}_{file}", nonsense)
        for function in ("1" * 32, "2" * 32):  # the second shows a read that began after this
            d5005.set("afu_id", function)
            await kubelet.until(lambda f=function: f"intel.com/fpga-{f}" in kubelet.view)
        assert [*kubelet.view.values()] == [{"dfl-port.0": "Unhealthy"}]
        await until_metric(daemon, "device_healthy", 0, reason="overheated")

        write(chip, {f"{INLET}_input": "30000"})
        await kubelet.until(lambda: [*kubelet.view.values()] == [{"dfl-port.0": "Healthy"}])


@pytest.mark.parametrize(
    ("rule", "hot"),
    [
        (SensorRule(sensor="qsfp*", limit=45), True),
        (SensorRule(sensor="qsfp*", limit=70), False),
        (SensorRule(sensor="n6000bmc_hwmon/QSFP1 Temperature", limit=45), True),
        (SensorRule(sensor="FPGA P-Tile Temperature [Remote]", limit=45), True),
        (SensorRule(sensor="qsfp*", limit=45, cards=("31:00.0",)), True),
        (SensorRule(sensor="qsfp*", limit=45, cards=("n6001",)), True),
        (SensorRule(sensor="qsfp*", limit=45, cards=("32:00.0",)), False),
    ],
)
def test_a_rule_gives_a_limit(root, rule, hot):
    assert is_hot(Tree(root, "n6001"), rule) == hot


def test_a_rule_can_raise_a_limit_or_exclude_a_sensor(d5005):
    d5005.set(f"{DIE}_input", 102_000)
    raised, excluded = SensorRule(sensor="fpga*", limit=105), SensorRule(sensor="*", exclude=True)
    assert [is_hot(d5005, *rules) for rules in ([], [raised], [excluded])] == [True, False, False]
    (reading,), set_aside = taken(d5005.look(sensors=(raised, excluded)))
    assert (reading.quantity, reading.limits["crit"]) == (Quantity.TEMPERATURE, 105)
    assert {value.by_rule for value in set_aside} == {True}


async def test_rules_apply_as_the_file_changes(root, d5005):
    write(root, {"etc/config.yaml": "sensors:\n- sensor: FPGA Core Temperature\n  limit: 40 °C\n"})
    config = f"--config={root}/etc/config.yaml"
    async with StandInKubelet.running(root) as kubelet, d5005.serve(config) as daemon:
        await kubelet.until(lambda: kubelet.view == {AF3: {"dfl-port.0": "Unhealthy"}})
        rules = "sensors: [{sensor: fpga core*, exclude: yes}, {sensor: typo, limit: 80}]"
        write(root, {"etc/config.yaml": rules})
        await kubelet.until(lambda: kubelet.view == {AF3: {"dfl-port.0": "Healthy"}})
        await until_metric(daemon, "sensors_up", 1)
        assert not (await scrape(daemon)).series(
            "temperature_celsius", sensor="FPGA Core Temperature"
        )
    advice = (await asyncio.to_thread(d5005.run, "doctor", config)).stdout
    assert "excluded-sensor: the temperature 'FPGA Core Temperature'" in advice
    assert re.findall("rule for '(.*)' matches no sensor", advice) == ["typo"]


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ("{limit: 80}", "sensor is required"),
        ("{sensor: a}", "either `exclude: true` or a limit"),
        ("{sensor: a, exclude: true, limit: 80}", "not both"),
        ("{sensor: a, limit: 80000}", "expected degrees Celsius"),
        ("{sensor: a, limit: 80, cards: []}", "cards is empty"),
        ("{sensor: a, limit: 80, card: b}", "did you mean cards"),
    ],
)
def test_a_bad_rule_is_refused(root, d5005, rule, problem):
    write(root, {"config.yaml": f"sensors:\n- {rule}\n"})
    done = d5005.run("list", f"--config={root}/config.yaml")
    assert (done.returncode, problem in done.stderr) == (2, True), done.stderr
