"""What a column holds, going by its name. Earlier names in a list come first."""

import re
from functools import lru_cache

CONVERSATIONS = ("messages", "body", "conversations", "conversation")
"""A spreadsheet's cell holds these as JSON."""
PROMPTS = (
    *("messages", "body", "prompt", "question", "problem", "input", "query", "sent1", "text"),
    *("conversations", "conversation", "user_prompt", "user_message", "user_input", "question_text"),
    *("inputs", "request", "instruction", "instructions"),
)
SYSTEMS = ("system", "system_prompt", "system_message", "system_instruction", "developer_message")
HISTORIES = ("history", "chat_history")
BEFORE = (
    *("instruction", "instructions", "task_prefix", "context", "contexts", "retrieved_contexts"),
    *("passage", "paragraph", "article", "document", "documents", "story", "background"),
)
"""These go before the prompt, in this order."""
AFTER = ("input", "sent2")
HEADINGS = ("subject", "title")
"""Part of the prompt beside a `body` or `text`, as in a file of emails. Elsewhere they name a topic."""
TOPICS = (*HEADINGS, "topic", "name", "source", "src", "comment", "note", "notes", "feedback", "remark")
"""These usually describe a question, but under an instruction that rows share they are what it is about."""
MEDIA = re.compile(r"(?:image|picture|figure|audio|video)s?(?:_(?:url|path|file|\d+))?")
TOOLS = ("tools", "tool_choice", "parallel_tool_calls", "functions", "response_format")
SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p", "max_tokens", "max_completion_tokens", "stop"),
    *("presence_penalty", "frequency_penalty", "reasoning_effort", "chat_template_kwargs", "thinkrate"),
    *("continue_final_message", "add_generation_prompt"),
)

ANSWERS = (
    *("answer_idx", "answer", "correct_answer", "final_answer", "answer_key", "expected_answer"),
    *("ground_truth", "groundtruth", "ground_truth_answer", "gt_answer", "gold_answer", "gold_label"),
    *("gold", "golden_answer", "reference_answer", "right_answer", "true_answer", "correct_option"),
    *("expected_label", "expected_output", "expected_result", "expected", "ideal", "answers"),
)
LOOSE_ANSWERS = ("target", "label")
"""These may as well hold a difficulty or a language, so they count only in a file with none of `ANSWERS`."""
ALTERNATIVES = ("answers", "ideal")
"""A list in one of these holds several right answers."""
REPLIES = (
    *("solution", "output", "completion", "expected_response", "preferred_output", "chosen", "response"),
)
"""A whole reply that is taken to be right, from which the answer is read."""
IDS = ("id", "custom_id", "unique_id", "record_id", "task_id", "question_id")

_ABOUT = frozenset(
    (
        *("id", "uuid", "index", "idx", "row", "unnamed", "name", "author", "owner", "writer", "validator"),
        *("subject", "title", "topic", "category", "subcategory", "domain", "subdomain", "type", "tag"),
        *("level", "difficulty", "split", "source", "src", "dataset", "url", "link", "license", "canary"),
        *("note", "comment", "remark", "feedback", "status", "meta", "metadata", "metamap", "revision"),
        *("date", "time", "timestamp", "created", "updated", "version", "format", "model", "method"),
        *("solution", "explanation", "rationale", "reasoning", "cot", "rejected", "preferred", "score"),
        *("sample", "sampling", "arm", "tier", "usage", "prediction", "canonical", "reviewer", "reviewed"),
    )
)
_SPEAKS = frozenset(("text", "prompt", "context", "code", "sentence", "document", "input", "description"))
_KNOWN = frozenset(
    (*PROMPTS, *SYSTEMS, *BEFORE, *ANSWERS, *LOOSE_ANSWERS, *REPLIES, *IDS, "options", "choices")
)


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|ID$)", "_", name.strip("\ufeff").strip())
    return re.sub(r"[\s_-]+", "_", words.lower())


@lru_cache(maxsize=4096)
def is_about(key: str) -> bool:
    """Whether it describes the question or its answer, as `source_url` does and `source_text` does not."""
    words = {word.removesuffix("s") for word in re.findall(r"[^\W\d_]+", key)} | {key}
    return key in (*ANSWERS, *LOOSE_ANSWERS, *REPLIES, *IDS) or bool(words & _ABOUT and not words & _SPEAKS)


def is_known(key: str) -> bool:
    return key in _KNOWN or key in _ABOUT
