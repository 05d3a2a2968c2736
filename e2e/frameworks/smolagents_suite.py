import datetime
import os

import PIL.Image
from sandboxrun import ToolError
from sandboxrun.adapters.smolagents import SandboxrunExecutor
from smolagents import ChatMessage, CodeAgent, FinalAnswerTool, Model, tool

STEPS = [
    "words = ['ab'] * count\ndef joined(): return ' '.join(words)\nprint(doubled(len(words)))",
    "words.append('end')\nwords[count + 1]",
    "final_answer(joined())",
]


class Scripted(Model):
    def __init__(self, steps=STEPS):
        super().__init__()
        self.steps = iter(steps)

    def generate(self, messages, **_options):
        return ChatMessage(role="assistant", content=f"<code>\n{next(self.steps)}\n</code>")


@tool
def doubled(number: int) -> int:
    """Doubles a number.

    Args:
        number: Any number.
    """
    return 2 * number


def test_variables_last_over_three_steps_and_a_long_answer_arrives_whole(client):
    with client.create_workspace(runtime="python-data") as workspace:
        agent = CodeAgent(
            [doubled], Scripted(), executor=SandboxrunExecutor(workspace), max_steps=3, verbosity_level=-1
        )
        answer = agent.run("Join the words.", additional_args={"count": 500_000})
    _task, first, second, _last = agent.memory.steps
    assert "1000000" in (first.observations or ""), first.error
    assert "IndexError" in str(second.error)
    assert answer == "ab " * 500_000 + "end"


def test_tools_and_managed_agents_run_in_the_agents_process_and_stay_out_of_the_pod(cluster, client):
    seen = []

    @tool
    def look_up(key: str, fail: bool = False) -> object:
        """Looks a key up.

        Args:
            key: Any key.
            fail: Whether to fail.
        """
        seen.append((os.getpid(), key))
        if fail:
            raise ToolError("no such key") if key == "plain" else KeyError("the-agents-secret")
        return (datetime.date(2026, 1, 2), PIL.Image.new("L", (3, 2)))

    class Shouted(FinalAnswerTool):
        def forward(self, answer):
            seen.append((os.getpid(), answer))
            return answer.upper()

    steps = [
        "day, picture = look_up({'key': 'a'})\nprint(day.year, picture.size)",
        "look_up('plain', True)",
        "look_up('hidden', fail=True)",
        "helper('Help.', max_steps=1)",
        "final_answer(helper('Help.')[-6:])",
    ]
    helper = CodeAgent(
        [], Scripted(["final_answer('helped')"]), name="helper", description="Helps.", verbosity_level=-1
    )
    with client.create_workspace(runtime="python-data") as workspace:
        executor = SandboxrunExecutor(workspace)
        tools = [look_up, Shouted()]
        agent = CodeAgent(tools, Scripted(steps), managed_agents=[helper], executor=executor, verbosity_level=-1)
        assert agent.run("Go.") == "HELPED"

    assert seen == [(os.getpid(), key) for key in ("a", "plain", "hidden", "helped")]
    first, plain, hidden, unbound = (str(step.error or step.observations) for step in agent.memory.steps[1:5])
    assert "2026 (3, 2)" in first and "no such key" in plain and "takes the arguments" in unbound
    assert "only the agent can see why" in hidden and "the-agents-secret" not in hidden
    runs = cluster.kubectl("get sandboxruns -n agents -o json").stdout
    assert "Help." in runs and "the-agents-secret" not in runs
