"""What gateways ask of each client. e2e/matrix gateways has real ones."""

import pytest
from sandboxrun import SandboxError

SDKS = pytest.mark.parametrize("way", ["python", "typescript"])
COMMAND_LINE = pytest.mark.parametrize("way", ["python"])
NAME = "plots/a b#?%.png"
CODE = f"mkdir plots; head -c 2000000 /dev/zero >'{NAME}'"
ENCODED = "/files/plots/a%20b%23%3F%25.png"


@pytest.fixture
def cli(cluster, env, gateway, tmp_path):
    through = env | {"SANDBOXRUN_URL": gateway.url}
    return lambda *args: cluster.sh("sandboxrun", *args, env=through, cwd=tmp_path, check=False)


@SDKS
def test_an_sdk_encodes_each_segment_of_a_path_alone(sdk, gateway, workspace):
    assert sdk.run(workspace.name, CODE, outputs=["plots/*"])["files"] == {NAME: 2_000_000}
    assert any(path.endswith(ENCODED) for path in gateway.paths), gateway.paths


@COMMAND_LINE
def test_the_command_line_encodes_each_segment_of_a_path_alone(cli, gateway, tmp_path):
    done = cli("run", "-r", "bash", "--out", "out", "-c", CODE)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out" / NAME).stat().st_size == 2_000_000
    assert any(path.endswith(ENCODED) for path in gateway.paths), gateway.paths


@SDKS
def test_an_sdk_names_the_gateway_that_refuses_a_body(sdk, gateway, workspace):
    gateway.fail("^PUT ", "too_large")
    with pytest.raises(SandboxError, match=r"a gateway .* too large"):
        sdk.write(workspace.name, "a", "a")


@COMMAND_LINE
def test_the_command_line_names_the_gateway_that_refuses_a_body(cli, gateway):
    gateway.fail("^POST ", "too_large")
    assert "a gateway in front of the service" in cli("run", "-c", "").stderr
