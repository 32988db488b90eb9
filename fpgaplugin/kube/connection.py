"""All that knows lightkube: credentials in, and its many errors out as one."""

import asyncio
import functools
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import httpx2
import lightkube
import yaml
from lightkube import generic_resource
from lightkube.config.client_adapter import verify_cluster
from lightkube.config.kubeconfig import SingleConfig
from lightkube.config.models import Cluster, User
from lightkube.types import PatchType

from fpgaplugin.config import ConfigError
from fpgaplugin.kube.http import cause_of, may_use_proxy, retry_after
from fpgaplugin.kube.kinds import Kind
from fpgaplugin.kube.retry import RemoteError
from fpgaplugin.text import printable, quoted

_LONGEST_MESSAGE = 400
# Names come from pods and claims, and lightkube puts them in the URL as they are.
_NAME = re.compile(r"[A-Za-z0-9][\w.:-]{0,252}", re.ASCII)


class _Transport(httpx2.AsyncBaseTransport):
    """The one way to give lightkube a TLS context. Only a whole client heeds HTTPS_PROXY."""

    def __init__(self, access: SingleConfig) -> None:
        assert access.user
        trust_env = may_use_proxy(access.cluster.server)
        tls = verify_cluster(access.cluster, access.user, access.abs_file, trust_env)
        # From Python 3.13 this flag refuses the CAs of many MicroK8s and EKS clusters, which lack
        # an extension that kubectl does not ask for. Chain, dates and name are checked without it.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._client = httpx2.AsyncClient(verify=tls, trust_env=trust_env)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await self._client.send(request, stream=True)

    async def aclose(self) -> None:
        await self._client.aclose()


class Connection:
    MERGE = PatchType.MERGE

    def __init__(self, kubeconfig: Path | None, master: str | None, service_account: str) -> None:
        try:
            if kubeconfig:
                access = lightkube.KubeConfig.from_file(kubeconfig).get()
            else:
                access = lightkube.KubeConfig.from_service_account(service_account).get()
            assert access
            if kubeconfig and master:
                access.cluster.server = master
            elif kubeconfig and _is_guessed(access.cluster.server, kubeconfig):
                raise KeyError("server")
            access = access._replace(user=access.user or User())
            self._client = lightkube.AsyncClient(
                access,
                # Each call has one deadline for all its phases.
                timeout=httpx2.Timeout(None),
                field_manager="fpgaplugin",
                transport=_Transport(access),
            )
        except Exception as error:  # lightkube lets through whatever a malformed file causes
            source = f"kubeconfig: {kubeconfig}" if kubeconfig else service_account
            raise ConfigError(f"{source}: {_flaw(error)}") from None

    async def close(self) -> None:
        await self._client.close()

    @asynccontextmanager
    async def calling(
        self, verb: str, kind: Kind, namespace: str | None, name: str | None, timeout: float
    ) -> AsyncIterator[tuple[Any, Any]]:
        """Yield lightkube's client and its class for ``kind``, for one request."""
        for text in (namespace, name):
            if text is not None and not _NAME.fullmatch(text):
                message = f"cannot {verb} {kind}: {quoted(text)} is not a name"
                raise RemoteError(message, status=HTTPStatus.BAD_REQUEST)
        failed = f"cannot {verb} {kind}/{name}" if name else f"cannot {verb} {kind}"
        try:
            async with asyncio.timeout(timeout):
                yield self._client, _resource(kind)
        except TimeoutError:
            raise RemoteError(f"{failed}: the API server did not answer in {timeout:g} s") from None
        except httpx2.HTTPStatusError as error:
            raise RemoteError(
                f"{failed}: {_refusal(error, verb, kind)}",
                status=error.response.status_code,
                retry_after=retry_after(error.response),
            ) from None
        except httpx2.HTTPError as error:
            raise RemoteError(f"{failed}: cannot reach the API server: {cause_of(error)}") from None
        except Exception as error:  # a proxy's page in place of JSON, or a token that has gone
            raise RemoteError(f"{failed}: {printable(cause_of(error))}") from None


def _is_guessed(server: str, kubeconfig: Path) -> bool:
    """For a cluster with no server, lightkube would send the token to a port on localhost."""
    return server == Cluster().server and server not in kubeconfig.read_text()


def _flaw(error: Exception) -> str:
    match error:
        case KeyError():
            return f"{error} is missing"
        case yaml.YAMLError():
            # Its own message quotes the line, which may hold a token.
            mark = getattr(error, "problem_mark", None)
            return f"not valid YAML at line {mark.line + 1}" if mark else "not valid YAML"
        case AttributeError() | TypeError():
            return "expected clusters, contexts and users, as kubectl writes them"
        case OSError():
            return f"cannot read it, or a certificate or key that it names: {error}"
    return str(error)


def _refusal(error: httpx2.HTTPStatusError, verb: str, kind: Kind) -> str:
    response = error.response
    said = getattr(getattr(error, "status", None), "message", None) or response.reason_phrase
    said = printable(" ".join(str(said).split())[:_LONGEST_MESSAGE])
    # An admission policy can say Forbidden too, and no permission would cure that.
    if response.status_code == HTTPStatus.FORBIDDEN and "denied" not in said:
        return f"the daemon's account needs the permission '{verb}' on '{kind}' (403: {said})"
    return f"the API server said {response.status_code}: {said}"


@functools.cache
def _resource(kind: Kind) -> type:
    """A class of plain mappings. lightkube's typed models would cost memory on every node."""
    base = (
        generic_resource.GenericNamespacedResource
        if kind.namespaced
        else generic_resource.GenericGlobalResource
    )
    info = generic_resource.create_api_info(kind.group, kind.version, kind.name, kind.plural)
    info.action = kind.subresource
    return type(kind.name, (base,), {"_api_info": info})
