"""Holds a routed request's calls to its key's quota."""

from collections.abc import Sequence

from thinkrate.policies.calls import Call
from thinkrate.policies.ledger import Stop
from thinkrate.router.execution.charges import LONGEST_GUESS, prompt_tokens
from thinkrate.router.execution.live import CallGate
from thinkrate.router.operations.quotas import Allowance
from thinkrate.router.run import Run


class QuotaGate(CallGate):
    def __init__(self, run: Run, allowance: Allowance) -> None:
        self._run, self._allowance = run, allowance
        self._prompt = prompt_tokens(run.query)
        allowance.on_empty = lambda: run.driver.stop(Stop.QUOTA)

    async def enter(self, call: Call) -> None:
        await self._allowance.hold(call, self._cap(call))

    def enter_together(self, calls: Sequence[Call]) -> bool:
        return self._allowance.try_hold({call: self._cap(call) for call in calls})

    def leave(self, call: Call) -> None:
        if not self._allowance.holds(call):
            return
        if call.state == "finished" and call.prompt_tokens:  # The usual case is spared a pass over all calls.
            tokens = call.prompt_tokens + call.tokens
        else:
            charge = self._run.driver.sampler.charge(call)
            tokens = charge.prompt + charge.completion
        self._allowance.settle(call, tokens)

    def _cap(self, call: Call) -> int:
        return self._prompt + call.before + (LONGEST_GUESS if call.limit is None else call.limit)
