"""Answers the status routes. What makes an answer is imported once somebody asks for one."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

from fpgaplugin import routes
from fpgaplugin.node.service import NodeService
from fpgaplugin.reporting.history import History
from fpgaplugin.reporting.shared import Shared
from fpgaplugin.tasks import Background, in_thread

if TYPE_CHECKING:
    from fpgaplugin.node.status import Status
    from fpgaplugin.reporting.catalog import Cataloguer

ROUTES = routes.CARDS_ROUTE, routes.DETAILS_ROUTE, routes.CATALOG_ROUTE, routes.FINDINGS_ROUTE
# Anyone who can reach the port can ask, and each examination puts a question to the kubelet.
_DOCTOR_REST = 1.0


class Reporter:
    def __init__(self, node: NodeService, tasks: Background) -> None:
        self._node, self._tasks = node, tasks
        self._history = History(node)
        self._findings = Shared(self._examine, _DOCTOR_REST, tasks)
        tasks.start("history of health", self._history.follow_health())
        tasks.start("history of holders", self._history.follow_holders())

    @cached_property
    def cataloguer(self) -> "Cataloguer":
        from fpgaplugin.reporting.catalog import Cataloguer

        return Cataloguer(self._node, self._tasks)

    async def answer(self, route: str) -> bytes:
        from fpgaplugin.reports import encode

        # On a thread, since the report of hundreds of cards would keep Allocate waiting.
        return (await in_thread(partial(encode, await self._report(route)))).encode()

    async def _report(self, route: str) -> object:
        from fpgaplugin.reporting.cards import report_cards, report_details

        match route:
            case routes.CARDS_ROUTE:
                return report_cards(await self._status())
            case routes.DETAILS_ROUTE:
                return report_details(await self._status(), self._history.by_card)
            case routes.CATALOG_ROUTE:
                await self.cataloguer.refresh()
                return self.cataloguer.current()
        return await self._findings.result()

    async def _examine(self) -> object:
        from fpgaplugin.control.desk import Desk

        return await Desk(self._node).doctor(surroundings=True)

    async def _status(self) -> "Status":
        self._node.tenancy.hearing.freshen()
        return await self._node.status(readings=True)
