// The same job with the TypeScript SDK: node job.mjs CSV FOLDER, with SANDBOXRUN_URL and SANDBOXRUN_TOKEN set.
import { openAsBlob } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { Sandbox } from "sandboxrun";

const [csv, folder] = process.argv.slice(2);
const sandbox = new Sandbox();

async function step(script, files) {
  const code = await readFile(new URL(script, import.meta.url));
  const result = await sandbox.run(code, { runtime: "python-data", files, onStdout: (text) => process.stdout.write(text) });
  if (!result.ok) throw new Error(`${result.reason}: ${result.message}\n${result.stderr}`);
  return result;
}

const cleaned = await step("clean.py", { "orders.csv": await openAsBlob(csv) });
const charted = await step("chart.py", cleaned.files);
await mkdir(folder, { recursive: true });
await writeFile(`${folder}/figure-1.png`, await charted.files.get("figure-1.png").bytes());
