"""Each shipped alert stays quiet on healthy series and fires on faulty ones, by `promtool test`."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

ALERTS = Path(__file__).parent.parent / "sandboxrun/files/alerts.yaml"
POOL = '{policy="default",runtime="python"}'
HEALTHY = {
    "sandboxrun_leader": "1x30",
    "sandboxrun_dispatch_blocked": "0x30",
    "sandboxrun_isolation_failures_total": "3x30",
    "sandboxrun_queued_runs": "0x20 5x10",
    f"sandboxrun_pool_ready_pods{POOL}": "2x20 0x10",
    f"sandboxrun_pool_wanted_pods{POOL}": "2x30",
}
FAULTS = {
    "SandboxrunHasNoLeader": {"sandboxrun_leader": "0x30"},
    "SandboxrunDispatchBlocked": {"sandboxrun_dispatch_blocked": "1x30"},
    "SandboxrunIsolationFails": {"sandboxrun_isolation_failures_total": "3x25 4x5"},
    "SandboxrunQueueStands": {"sandboxrun_queued_runs": "5x30"},
    "SandboxrunPoolEmpty": {f"sandboxrun_pool_ready_pods{POOL}": "0x30"},
}


@pytest.mark.parametrize(
    "alert", [None, *(rule["alert"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"])]
)
def test_a_fault_fires_its_alert_and_no_other(alert, tmp_path):
    series = HEALTHY | (FAULTS[alert] if alert else {})
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "30m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.json"], check=True)
