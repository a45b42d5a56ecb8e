"""An evaluation as one HTML file that needs nothing else."""

import base64
import json
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from thinkrate.router.offline.evaluation.scorecard import Evaluation
from thinkrate.services.cli.evaluation_screen import serving_commands
from thinkrate.services.dashboard import assets
from thinkrate.services.dashboard.frontier import with_sound_slopes

ENTRY = 'import "report.js";'


def render(evaluations: Sequence[Evaluation], policy_folder: Path | None = None) -> str:
    """`policy_folder` is where the policy that was evaluated is, if that is known."""
    curves = {
        "source": "Replayed from recordings",
        "evaluations": list(map(with_sound_slopes, evaluations)),
        "commands": serving_commands(evaluations[0], ["TRACES"], policy_folder),
    }
    style = "".join(assets.read(name).decode() for name in assets.STYLES)
    library = re.sub(r"<(?=/script|!--)", r"\\x3c", assets.read(assets.LIBRARY).decode(), flags=re.IGNORECASE)
    imports = json.dumps({"imports": {name: _module(name) for name in assets.modules()}})
    data = msgspec.json.encode(curves).decode().replace("<", "\\u003c")
    scripts = " ".join([*map(assets.allow, (library, imports, ENTRY)), "data:"])
    policy = assets.security_policy(scripts=scripts, styles=assets.allow(style))
    return assets.page(
        icon=_data_url("image/svg+xml", assets.read("icon.svg")),
        head=f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n<style>{style}</style>',
        scripts=(
            f'<script type="application/json" id="curves">{data}</script>\n'
            f'<script type="importmap">{imports}</script>\n'
            f"<script>{library}</script>\n"
            f'<script type="module">{ENTRY}</script>'
        ),
    )


def _module(name: str) -> str:
    # A data URL has no folder, so modules find each other by bare names in the import map.
    return _data_url("text/javascript;charset=utf-8", assets.read(name).replace(b'from "./', b'from "'))


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
