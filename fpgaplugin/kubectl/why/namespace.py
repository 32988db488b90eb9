"""What ``why`` reads of the pod's namespace. A right that the user lacks costs only its part."""

from http import HTTPStatus

from attrs import frozen

from fpgaplugin.kube.kinds import EVENT, Kind, Object
from fpgaplugin.kubectl.api import Api, Refused
from fpgaplugin.kubectl.why.explanation import Explanation


@frozen
class Namespace:
    api: Api
    name: str
    _found: Explanation

    async def items(self, kind: Kind, **query: str) -> list[Object] | None:
        """None if the user may not list them."""
        try:
            return await self.api.items(kind, self.name, **query)
        except Refused as error:
            if error.code != HTTPStatus.FORBIDDEN:
                raise
            self._found.notes.append(f"this answer may lack something: {error}")
            return None

    async def events(self, fields: str) -> list[Object]:
        """The oldest first."""
        events = await self.items(EVENT, fieldSelector=fields) or []
        return sorted(events, key=lambda e: e.get("lastTimestamp") or e.get("eventTime") or "")
