"""The commands that mend an Alveo."""

MODULES = "install XRT for the running kernel, and run `modprobe -a xclmgmt xocl`"
UNBOUND = f"{MODULES}; if they were loaded, see in dmesg what they refused"


def flash(management: str) -> str:
    return (
        "with XRT and the card's shell package installed, run "
        f"`xbmgmt program --base --device {management}`, then power-cycle the node; "
        "a reboot is not enough"
    )


def reset(user: str) -> str:
    return (
        f"run `fpgaplugin drain {user}`, then `xrt-smi reset --device {user}`; "
        "uncordon it afterwards"
    )
