"""``why``. It reads only the pod's own namespace and the catalogs, whoever asks."""
