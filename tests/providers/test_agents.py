"""Real agents finish a tool loop through a cascade of two providers, which take turns to answer."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.providers import fakes
from tests.providers.claude import Claude, OlderClaude
from tests.support.hosted import running_api

CLAUDE_CODE = (
    Path(__file__).parents[2]
    / ".venv-tools/claude-code/node_modules/@anthropic-ai/claude-code-linux-x64/claude"
)
QUIET = dict.fromkeys(
    (
        *("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER", "DO_NOT_TRACK"),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    ),
    "1",
)


def taking_turns(mixed, cheap, reference, script):
    """The reference fails on every other turn. Return the router, and the runs that it answers."""
    served = mixed(cheap(script=script), reference(script=script, fails=lambda results: len(results) % 2))
    runs = []
    served.router.observers.append(runs.append)
    return served, runs


def tiers_of(runs):
    assert not [warning for run in runs for warning in run.warnings if "earlier turns" in warning]
    return [run.tier for run in runs]


@pytest.mark.parametrize(
    ("cheap", "reference"),
    [(fakes.Vllm, Claude), (OlderClaude, fakes.OpenAIResponses), (fakes.Together, fakes.OpenRouter)],
)
def test_claude_code(mixed, tmp_path, cheap, reference):
    def script(results, tools):
        if not results:
            return "ToolSearch", {"query": "select:NotebookEdit"}
        if len(results) < 4:
            assert "NotebookEdit" in tools
            return "Read", {"file_path": str(work / f"{len(results)}.txt")}
        return " ".join(word for word in words if word in "".join(results))

    home, work, words = tmp_path / "home", tmp_path / "work", ["plum", "quince", "sloe"]
    for folder in (home, work):
        folder.mkdir()
    for number, word in enumerate(words, 1):
        (work / f"{number}.txt").write_text(word)
    served, runs = taking_turns(mixed, cheap, reference, script)
    with running_api() as proxy:  # Any request that is not for the router ends here.
        variables = QUIET | {"PATH": "/usr/bin:/bin", "HOME": str(home), "TMPDIR": str(tmp_path)}
        variables |= {"HTTPS_PROXY": proxy.url, "HTTP_PROXY": proxy.url, "NO_PROXY": "127.0.0.1"}
        variables |= {"ANTHROPIC_BASE_URL": served.url, "ANTHROPIC_API_KEY": "unused"}
        variables |= {"ENABLE_TOOL_SEARCH": "true", "CLAUDE_CODE_MAX_RETRIES": "0"}
        command = [CLAUDE_CODE, "-p", "Read the notes.", "--model", "main", "--output-format", "json"]
        command += ["--max-turns", "8"]
        done = subprocess.run(
            command, env=variables, cwd=work, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    assert json.loads(done.stdout).get("result") == "plum quince sloe", done
    assert tiers_of(runs) == [reference.model, cheap.model] * 2 + [reference.model]


@pytest.mark.parametrize(
    ("api", "streamed", "cheap", "reference"),
    [
        ("responses", False, fakes.Together, Claude),
        ("responses", True, fakes.Gemini, fakes.OpenAIResponses),
        ("chat", False, fakes.Vllm, fakes.Mistral),
        ("chat", True, fakes.DeepSeek, Claude),
    ],
)
async def test_the_openai_agents_sdk(mixed, api, streamed, cheap, reference):
    import agents
    import openai

    @agents.function_tool
    def now(zone: str) -> str:
        return f"noon in {zone}"

    agents.set_trace_processors([])
    agents.set_tracing_disabled(True)
    served, runs = taking_turns(mixed, cheap, reference, fakes.clock_script)
    async with openai.AsyncOpenAI(base_url=f"{served.url}/v1", api_key="unused", max_retries=0) as client:
        kind = agents.OpenAIResponsesModel if api == "responses" else agents.OpenAIChatCompletionsModel
        agent = agents.Agent("Clock", instructions="Tell the time.", tools=[now], model=kind("main", client))
        agent.model_settings = agents.ModelSettings(temperature=0.2)
        if streamed:
            result = agents.Runner.run_streamed(agent, "What time is it?")
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(agent, "What time is it?")
    assert result.final_output == "Done: noon in zone0, noon in zone1, noon in zone2"
    assert tiers_of(runs) == [reference.model, cheap.model] * 2
