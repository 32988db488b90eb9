def show_activity(node, alveo, *, contexts, runs=()):
    """Give a simulated Alveo the two files of XRT's scheduler, in the form that 2.25 has."""
    function = node.sysfs / "bus/pci/devices" / alveo
    pids = "".join(f"\t\t\t{4000 + n}\n" for n in range(contexts))
    (function / "kdsstat").write_text(
        f"outstanding execs:\t0\ntotal execs:\t\t0\ncontexts:\t\t{contexts}\nclient pid:\n{pids}"
    )
    units = (f"0,{n},vadd:vadd_{n},0x800000,0x4,{count}\n" for n, count in enumerate(runs))
    (function / "kds_custat_raw").write_text("".join(units))
