"""The commands that mend an Alveo, one for each cause."""

MODULES = "install XRT for the running kernel, and run `modprobe -a xclmgmt xocl`"
BIFURCATION = (
    "if `lspci -d 10ee:` lacks its other chip, set its slot to x4x4 bifurcation in the BIOS, or "
    "move it to a slot that has that; if the chip is there, see what is said of it"
)
BOTH_CHIPS = "pass both of its chips to this machine; the host's slot needs x4x4 bifurcation"
HOST = (
    "this machine has only its user function, as a VM does: start XRT's `mpd` here, and check "
    "that the host has xclmgmt bound to the card and runs `msd`"
)
RESCAN = "run `echo 1 > /sys/bus/pci/rescan`; if the function stays away, power-cycle the node"
SEE_DMESG = "if this lasts over a minute, see in dmesg what xocl and xclmgmt say of it"


def bind(driver: str, function: str) -> str:
    return (
        f"{MODULES}; if they were loaded, "
        f"run `echo {function} > /sys/bus/pci/drivers/{driver}/bind`, and see dmesg if that fails"
    )


def take_back(driver: str, function: str, holder: str) -> str:
    return (
        f"unless {holder} is meant to have it, clear its driver_override, run "
        f"`echo {function} > /sys/bus/pci/drivers/{holder}/unbind`, and bind it to {driver}"
    )


def flash(management: str) -> str:
    return (
        "with XRT and the card's shell package installed, run "
        f"`xbmgmt program --base --device {management}`, then power-cycle the node; "
        "a reboot is not enough"
    )


def install_firmware(logic_uuid: str | None) -> str:
    file = f"/lib/firmware/xilinx/{logic_uuid or ''}"
    return (
        f"install the shell's deployment package, which puts its firmware in {file}, then reload "
        "xocl and xclmgmt; if it is installed, see in dmesg what xclmgmt refused"
    )


def load_shell(management: str) -> str:
    return (
        "install its shell partition's package, and after every boot run "
        f"`xbmgmt program --shell FILE --device {management}` with that package's partition.xsabin"
    )


def reset(user: str) -> str:
    return (
        f"run `fpgaplugin drain {user}`, then `xrt-smi reset --device {user}`; "
        "uncordon it afterwards"
    )


def reboot(user: str) -> str:
    return (
        f"if this lasts over a minute, the reset has failed: run `fpgaplugin drain {user}`, then "
        "reboot the node, and power-cycle it if that is not enough"
    )


def bring_online(user: str) -> str:
    return f"unless it is being flashed, run `echo 0 > /sys/bus/pci/devices/{user}/shutdown`"
