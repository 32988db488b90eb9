"""Finds the cluster and the user as kubectl does.

lightkube's reader will not do here: it merges no files, and drops ``tls-server-name``,
``proxy-url`` and most of an exec plugin's settings.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from attrs import frozen

from fpgaplugin.kubectl.errors import Mistake, did_you_mean

_KINDS = ("context", "cluster", "user")
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

Section = dict[str, Any]


@frozen
class Access:
    #: As the file has them, but with whole paths.
    cluster: Section
    user: Section
    namespace: str


def _files(given: str | None) -> list[Path]:
    if given:
        return [Path(given)]
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    candidates = listed or [Path.home() / ".kube/config"]
    if found := [path for path in candidates if path.exists()]:
        return found
    raise Mistake(
        f"there is no kubeconfig at {' or '.join(map(str, candidates))}; "
        "set KUBECONFIG, or pass --kubeconfig"
    )


def _anchored(section: Section, folder: Path) -> Section:
    section = section | {key: str(folder / section[key]) for key in _PATHS if section.get(key)}
    if (plugin := section.get("exec")) and os.path.dirname(plugin["command"]):
        section["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return section


def _entries(path: Path) -> Iterator[tuple[tuple[str, str], Any]]:
    try:
        document = yaml.safe_load(path.read_bytes()) or {}
        if current := document.get("current-context"):
            yield ("current", ""), str(current)
        for kind in _KINDS:
            for entry in document.get(f"{kind}s") or ():
                section = _anchored(entry.get(kind) or {}, path.absolute().parent)
                yield (kind, str(entry["name"])), section
    except OSError as error:
        raise Mistake(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except yaml.YAMLError as error:  # its own message quotes the line, which may hold a token
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise Mistake(f"the kubeconfig {path} is not valid YAML{where}") from None
    except (AttributeError, KeyError, TypeError):
        expected = "clusters, contexts and users, as kubectl writes them"
        raise Mistake(f"the kubeconfig {path} does not have {expected}") from None


def load(file: str | None, context_name: str | None) -> Access:
    entries: dict[tuple[str, str], Any] = {}
    for path in reversed(_files(file)):  # the first file to name a thing has its way
        entries.update(_entries(path))

    def named(kind: str, name: object) -> Section:
        if (kind, str(name)) not in entries:
            hint = did_you_mean(str(name), (its for each, its in entries if each == kind))
            raise Mistake(f"the kubeconfig has no {kind} {name!r}{hint}")
        return dict(entries[kind, str(name)])

    if not (context_name := context_name or entries.get(("current", ""))):
        raise Mistake("the kubeconfig has no current context; pass --context")
    context = named("context", context_name)
    cluster = named("cluster", context.get("cluster"))
    if not cluster.get("server"):
        raise Mistake(f"the kubeconfig's cluster {context['cluster']!r} has no server")
    user = named("user", context["user"]) if context.get("user") else {}
    return Access(cluster, user, str(context.get("namespace") or "default"))
