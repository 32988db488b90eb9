from fpgaplugin.sim import NLB3


def test_a_simulated_bitstream_programs_a_simulated_card(root, node, cli):
    node.plug()
    (root / "store").mkdir()
    file = root / "store/sample.gbs"
    assert cli("simulate", "bitstream", file, "nlb3").returncode == 0
    assert cli("simulate", "bitstream", file, "nlb0").returncode == 1  # it is not written over
    done = cli("program", "dfl-port.0", "sample", "--bitstream-dir", root / "store")
    assert done.returncode == 0, done.stderr
    assert node.find("dfl-port.0").functions == [NLB3]


def test_an_init_that_is_refused_can_be_corrected(root, cli):
    init = "simulate", "init", root / "new", "--shell=xilinx_u250_x"
    assert cli(*init).returncode == 2
    hint = cli(*init, "--driver=xrt").stdout
    assert "amd.com/xilinx_u250_x-0" in cli(*hint.partition("fpgaplugin ")[2].split()).stdout
