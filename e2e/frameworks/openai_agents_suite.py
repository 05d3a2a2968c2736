from agents import RunConfig, Runner
from agents.run_config import SandboxRunConfig
from agents.sandbox import Manifest, SandboxAgent
from agents.sandbox.entries import File
from agents.testing.model import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall
from sandboxrun.adapters.openai_agents import SandboxrunClient

PATCH = "*** Begin Patch\n*** Update File: answer.py\n@@\n-print(6 + 7)\n+print(6 * 7)\n*** End Patch\n"


async def test_an_agent_edits_a_file_and_runs_it(client):
    model = ScriptedModel(
        [
            [ResponseCustomToolCall(type="custom_tool_call", name="apply_patch", call_id="edit", input=PATCH)],
            [function_call("exec_command", {"cmd": "python3 /workspace/answer.py"}, call_id="run")],
            [assistant_message("done")],
        ]
    )
    manifest = Manifest(entries={"answer.py": File(content=b"print(6 + 7)\n")})
    config = RunConfig(sandbox=SandboxRunConfig(client=SandboxrunClient(client)), tracing_disabled=True)
    agent = SandboxAgent(name="coder", model=model, default_manifest=manifest)
    result = await Runner.run(agent, "Mend answer.py.", run_config=config)
    said = model.last_call.input[-1]["output"]
    assert (result.final_output, said.split()[-1]) == ("done", "42"), model.last_call.input
