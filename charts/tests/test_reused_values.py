"""`helm upgrade --reuse-values` replaces the chart's defaults with those of the installed release."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

CHART = Path(__file__).parent.parent / "sandboxrun"
ADDED_SINCE_0_1_0 = {"proof": ["firewall"], "server": ["tlsEndsElsewhere", "gke"], "store": ["metrics"]}


def render_with_defaults(defaults: dict[str, object], folder: Path, *options: str) -> subprocess.CompletedProcess[str]:
    """Stands in for the upgrade, by rendering a copy of the chart that has other defaults."""
    chart = shutil.copytree(CHART, folder / "chart")
    (chart / "values.yaml").write_text(yaml.safe_dump(defaults))
    return subprocess.run(["helm", "template", chart, *options], capture_output=True, text=True)


@pytest.mark.parametrize("options", [[], ["--set=proof.firewall.mode=never"], ["--set=server=null,store=null"]])
def test_an_older_releases_defaults_are_refused_with_the_flag_to_use(options: list[str], tmp_path: Path) -> None:
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    for group, names in ADDED_SINCE_0_1_0.items():
        for name in names:
            del defaults[group][name]

    rendering = render_with_defaults(defaults, tmp_path, *options)

    assert rendering.returncode != 0
    assert "use --reset-then-reuse-values" in rendering.stderr


def test_this_releases_defaults_are_accepted(tmp_path: Path) -> None:
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    rendering = render_with_defaults(defaults, tmp_path)
    assert rendering.returncode == 0, rendering.stderr
