"""thinkrate from Python: `record`, `train` and `evaluate`, and `ask` or `connect` with no server."""

from thinkrate.estimators.errors import InputError
from thinkrate.policies.policy import Policy
from thinkrate.router.engines.client import EngineError
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.offline.evaluation.scorecard import Evaluation
from thinkrate.router.offline.importing.run import ImportReport
from thinkrate.router.offline.prompts.reading import Columns
from thinkrate.router.offline.recording.job import Status
from thinkrate.services.python.asking import Answer, Client, ask, connect
from thinkrate.services.python.recording import import_samples, record
from thinkrate.services.python.replaying import evaluate, load_evaluation, load_policy, read_traces, train

__all__ = [
    "Answer",
    "Client",
    "Columns",
    "EngineError",
    "EngineSettings",
    "Evaluation",
    "ImportReport",
    "InputError",
    "Policy",
    "Status",
    "ask",
    "connect",
    "evaluate",
    "import_samples",
    "load_evaluation",
    "load_policy",
    "read_traces",
    "record",
    "train",
]
