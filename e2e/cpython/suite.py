"""Runs the named modules of CPython's regression suite. The last line printed is the outcome, as JSON."""

import collections
import json
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

REPORT = "/tmp/report.xml"

command = [sys.executable, "-m", "test", "-j1", "--randseed=1", "--timeout=300", "--junit-xml", REPORT]
# The sandbox has TCP and UDP alone, and these tests wait for ever when their socket is refused.
command += ["--ignore=*UDPLITE*", *sys.argv[1:]]
log = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace").stdout
print(log[-3000:])

passed = collections.Counter()
others = {}
for case in ElementTree.parse(REPORT).iter("testcase"):
    name = case.get("name", "")
    verdict = next((part for part in case if part.tag in ("skipped", "failure", "error")), None)
    if verdict is None:
        passed[name.rpartition(".")[0]] += 1
    else:
        why = (verdict.get("message") or verdict.text or "").strip().rpartition("\n")[2]
        others[name] = [verdict.tag, why[:120]]
print(json.dumps({"passed": passed, "others": others}))
