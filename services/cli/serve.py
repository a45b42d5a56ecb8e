from typing import Annotated

from cyclopts import Parameter

from thinkrate.services.server.settings import ConfigFile, Settings


def serve(
    *,
    settings: Annotated[Settings | None, Parameter(name="*")] = None,
    file: Annotated[ConfigFile | None, Parameter(parse=False)] = None,
) -> None:
    """Route OpenAI requests to engines, buying each query the compute that it needs."""
    import uvloop

    from thinkrate.services.server.serve import run

    uvloop.run(run(settings or Settings(), file))
