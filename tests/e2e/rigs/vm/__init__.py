"""What the dfl-vm and xrt-vm rigs share: a QEMU guest with emulated PCI cards. See README.md."""
