"""Everything that `thinkrate serve` can be told."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.learning.settings import LearningSettings
from thinkrate.router.operations.settings import AccessSettings, ProcessSettings, ScalingSettings
from thinkrate.router.settings import RoutingSettings

DEFAULT_PORT = 8400


def section(title: str) -> Parameter:
    """Show a settings class's fields as plain options, under one heading."""
    return Parameter(name="*", group=Group.create_ordered(title), negative_iterable=())


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    local: str | None = None
    """Start an engine for this model, and stop it on exit."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = DEFAULT_PORT
    """The port to listen on."""
    state: Path = Path(".thinkrate")
    """The folder for everything that the router stores."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    engines: Annotated[EngineSettings, section("Engines")] = field(default_factory=EngineSettings)
    server: Annotated[ServerSettings, section("Server")] = field(default_factory=ServerSettings)
    routing: Annotated[RoutingSettings, section("Routing")] = field(default_factory=RoutingSettings)
    learning: Annotated[LearningSettings, section("Learning")] = field(default_factory=LearningSettings)
    scaling: Annotated[ScalingSettings, section("Scaling")] = field(default_factory=ScalingSettings)
    access: Annotated[AccessSettings, section("Access")] = field(default_factory=AccessSettings)
    process: Annotated[ProcessSettings, section("Processes")] = field(default_factory=ProcessSettings)

    def require_engines(self) -> None:
        if bool(self.server.local) == bool(self.engines.upstream):
            raise InputError("Give either --upstream URL or --local MODEL.")


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    content: bytes = field(repr=False)
    """What it held when the router started."""
    parse: Callable[[], Settings] = field(repr=False)
    """Gives the settings as they would be after a restart, or raises `InputError`."""
