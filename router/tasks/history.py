"""Whether more samples can help a task at all: can its answers be read, and do they ever differ?"""

from msgspec import Struct, field

from thinkrate.policies.observation import Observation

READ_MEMORY, DIFFER_MEMORY = 30, 300
"""Requests over which each rate is taken."""
READ_EVIDENCE, DIFFER_EVIDENCE = 12, 30
"""Requests below which a rate decides nothing."""
UNREADABLE, READABLE, NEVER = 0.15, 0.8, 0.01


class Rate(Struct, array_like=True):
    seen: int = 0
    value: float = 0.0

    def add(self, hit: bool, memory: int) -> None:
        self.seen += 1
        self.value += (hit - self.value) / min(self.seen, memory)


class History(Struct):
    expected: Rate = field(default_factory=Rate)
    """How often an answer was read, where the prompt suggested one."""
    unexpected: Rate = field(default_factory=Rate)
    """The same, where it did not."""
    differing: Rate = field(default_factory=Rate)
    """How often the samples of one query did not all give one answer."""

    @property
    def unreadable(self) -> bool:
        return self.expected.seen >= READ_EVIDENCE and self.expected.value < UNREADABLE

    @property
    def readable_anyway(self) -> bool:
        return self.unexpected.seen >= READ_EVIDENCE and self.unexpected.value > READABLE

    @property
    def never_differs(self) -> bool:
        return self.differing.seen >= DIFFER_EVIDENCE and self.differing.value < NEVER

    def observe(self, observation: Observation) -> None:
        groups = [call.group for call in observation.calls if call.end in ("finished", "cut")]
        read = any(group is not None for group in groups)
        if not groups:
            return
        if not observation.expected:
            self.unexpected.add(read, READ_MEMORY)
        # Some answers show only in what two samples share, so a lone one cannot keep a task unreadable.
        elif read or len(groups) > 1 or not self.unreadable:
            self.expected.add(read, READ_MEMORY)
        if read and len(groups) > 1:
            self.differing.add(len(set(groups)) > 1, DIFFER_MEMORY)
