"""One tool conversation in each of the router's three APIs, kept as that API's own SDK keeps it."""

import anthropic

SYSTEM, QUESTION, REMINDER = "Be brief.", "What time is it?", "The user is in a hurry."
SCHEMA = {"type": "object", "properties": {"zone": {"type": "string"}}}


class Chat:
    def __init__(self, served, stream):
        self.client, self.stream, self.results = served.client, stream, 0
        self.turns = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
        self.turns.append({"role": "system", "content": REMINDER})

    def result(self):
        self.results += 1
        return f"hour{self.results}"

    def ask(self, model, **fields):
        """Take one turn, and run its tools. Return its text."""
        tools = [{"type": "function", "function": {"name": "now", "parameters": SCHEMA}}]
        fields |= {"model": model, "messages": self.turns, "tools": tools}
        if self.stream:
            with self.client.chat.completions.stream(**fields) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = self.client.chat.completions.create(**fields).choices[0].message
        self.turns.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or ():
            self.turns.append({"role": "tool", "tool_call_id": call.id, "content": self.result()})
        return message.content


class Responses(Chat):
    def ask(self, model, **fields):
        tools = [{"type": "function", "name": "now", "parameters": SCHEMA}]
        fields |= {"model": model, "input": self.turns, "tools": tools}
        if self.stream:
            with self.client.responses.stream(**fields) as events:
                response = events.get_final_response()
        else:
            response = self.client.responses.create(**fields)
        self.turns += [item.to_dict(warnings=False) for item in response.output]
        for call in (item for item in response.output if item.type == "function_call"):
            self.turns.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": self.result()}
            )
        return response.output_text


class Messages(Chat):
    """It asks as Claude Code does, with a breakpoint that moves to each new turn."""

    def __init__(self, served, stream):
        super().__init__(served, stream)
        self.client = anthropic.Anthropic(
            base_url=served.url, api_key="unused", max_retries=0, http_client=served.http
        )
        self.turns = [
            {"role": "user", "content": [{"type": "text", "text": text} for text in ("Hello.", QUESTION)]},
            {"role": "system", "content": [{"type": "text", "text": REMINDER}]},
        ]

    def ask(self, model, **fields):
        mark, last = {"cache_control": {"type": "ephemeral"}}, self.turns[-1]
        billing = f"x-anthropic-billing-header: cc_version=2.1.{len(self.turns)};"
        fields = {
            "model": model,
            "max_tokens": 8000,
            "system": [{"type": "text", "text": billing}, {"type": "text", "text": SYSTEM} | mark],
            "messages": [
                *self.turns[:-1],
                last | {"content": [*last["content"][:-1], last["content"][-1] | mark]},
            ],
            "tools": [{"name": "now", "input_schema": SCHEMA}],
            "metadata": {"user_id": "u" * 176},
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": "high"},
        } | fields
        if self.stream:
            with self.client.messages.stream(**fields) as events:
                self.message = message = events.get_final_message()
        else:
            self.message = message = self.client.messages.create(**fields)
        self.turns.append({"role": "assistant", "content": message.content})
        calls = [block for block in message.content if block.type == "tool_use"]
        if results := [
            {"type": "tool_result", "tool_use_id": call.id, "content": self.result()} for call in calls
        ]:
            self.turns.append({"role": "user", "content": results})
        return "".join(block.text for block in message.content if block.type == "text")
