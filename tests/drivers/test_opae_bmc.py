from fpgaplugin import drivers
from tests.support.trees import attribute, look, write


def test_an_n3000s_sensors_are_typed_by_a_word(root, node):
    card = node.plug("opae")
    bmc = attribute(node, "intel-fpga-fme.0") / "spi-altera.0.auto/spi_master/spi0/spi0.0"
    kinds = ("Temperature", "Power", "Voltage", "Current", "Clock")
    for n, kind in enumerate(kinds):
        write(bmc / f"sensor{n}", {"name": f"{n}\n", "type": f"{kind}\n", "value": "48500\n"})
    found = drivers.readings(look(root).inventory[card])
    assert {r.quantity: r.value for r in found if r.source == "bmc"} == {
        kind.lower(): 48.5 for kind in kinds[:4]
    }
    write(bmc / "sensor0", {"high_fatal": "48000\n"})
    assert look(root).inventory[card].fault.reason == "overheated"
