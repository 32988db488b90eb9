"""Where settings come from: a flag beats a variable, which beats the file."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import field, frozen

from fpgaplugin.config import values
from fpgaplugin.config.given import Value
from fpgaplugin.config.settings import SETTINGS, Config
from fpgaplugin.config.values import ConfigError

FILE_SIZE_LIMIT = 128 * 1024


def variable_name(key: str) -> str:
    return "FPGAPLUGIN_" + key.upper().replace("-", "_")


def as_config(given: Mapping[str, Any]) -> Config:
    return Config(**{key.replace("-", "_"): value for key, value in given.items()})


@frozen
class Sources:
    """Flags are by name, without dashes. An empty variable counts as not given."""

    flags: Mapping[str, str | Sequence[str] | None] = field(factory=dict)
    environ: Mapping[str, str] = field(factory=dict)

    @property
    def file(self) -> Path | None:
        given = self._given("config")
        return given.parse(values.path) if given else None

    def read_file(self) -> bytes | None:
        if self.file is None:
            return None
        try:
            with open(self.file, "rb") as file:
                content = file.read(FILE_SIZE_LIMIT + 1)
        except OSError as error:
            raise ConfigError(f"cannot read {self.file}: {error.strerror}") from None
        if len(content) > FILE_SIZE_LIMIT:
            raise ConfigError(
                f"{self.file}: larger than the limit of {FILE_SIZE_LIMIT // 1024} KiB"
            )
        return content

    def load(self) -> Config:
        return self.combine(self.read_file())

    def combine(self, content: bytes | None) -> Config:
        """The file is checked whole, even where a flag overrides it."""
        return as_config(self.given(content))

    def given(self, content: bytes | None) -> dict[str, Any]:
        """The value of each setting that some source has, by its key."""
        in_file = self._document(content).fields(SETTINGS)
        chosen = {key: SETTINGS[key].read(given) for key, given in in_file.items()}
        for key, setting in SETTINGS.items():
            if setting.metavar and (given := self._given(key, setting.also)):
                chosen[key] = setting.read(given)
        return chosen

    def salvage(self, content: bytes | None, keys: Collection[str]) -> dict[str, Any]:
        """Those of these settings that can still be read from a file that has a mistake."""
        found = {}
        with suppress(ConfigError):
            in_file = self._document(content).content
            for key, given in in_file.items() if isinstance(in_file, dict) else ():
                if key in keys:
                    with suppress(ConfigError):
                        found[key] = SETTINGS[key].read(given)
        return found

    def _document(self, content: bytes | None) -> Value:
        if not content:
            return Value("", {})
        from fpgaplugin.config import document  # YAML is loaded only where there is a file

        return document.load(content, str(self.file))

    def _given(self, key: str, also: str | None = None) -> Value | None:
        flag = self.flags.get(key)
        if flag or flag == "":
            return Value(f"--{key}", flag if isinstance(flag, str) else ",".join(flag))
        for name in filter(None, (variable_name(key), also)):
            if self.environ.get(name, "").strip():
                return Value(name, self.environ[name])
        return None
