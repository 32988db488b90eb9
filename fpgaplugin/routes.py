"""Where a node's reports are to be had. What they hold is in ``reports``, which loads late."""

#: On the metrics port. All of them only read.
CARDS_ROUTE = "/status/cards"
DETAILS_ROUTE = "/status/details"
CATALOG_ROUTE = "/status/catalog"
FINDINGS_ROUTE = "/status/findings"

#: A published catalog is a ConfigMap with this label, which is named after its node.
CATALOG_LABEL = "fpgaplugin.io/catalog"
CATALOG_KEY, WRITTEN_KEY = "catalog", "written"
#: It is written at about this interval, in seconds, even if nothing has changed.
CATALOG_RENEWAL = 60.0
