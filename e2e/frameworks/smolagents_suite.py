from sandboxrun.adapters.smolagents import SandboxrunExecutor
from smolagents import ChatMessage, CodeAgent, Model, tool

STEPS = [
    "words = ['ab'] * count\ndef joined(): return ' '.join(words)\nprint(doubled(len(words)))",
    "words.append('end')\nwords[count + 1]",
    "final_answer(joined())",
]


class Scripted(Model):
    def __init__(self):
        super().__init__()
        self.steps = iter(STEPS)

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
