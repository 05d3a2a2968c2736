// Module hooks that let Node import TypeScript. esbuild removes the types, and checks none.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

export async function resolve(specifier, context, next) {
  // TypeScript lets "./a" and "./a.js" stand for a.ts.
  const others = [specifier.replace(/js$/, "ts"), `${specifier}.ts`, `${specifier}.tsx`, `${specifier}/index.ts`];
  let failure;
  for (const candidate of [specifier, ...(specifier.startsWith(".") ? others : [])]) {
    try {
      return await next(candidate, context);
    } catch (error) {
      failure ??= error;
    }
  }
  throw failure;
}

export function load(url, context, next) {
  if (!/^file:.*\.([cm]?ts|tsx)$/.test(url)) return next(url, context);
  const path = fileURLToPath(url);
  const text = readFileSync(path, "utf8");
  const isCommonJs = path.endsWith(".cts") || (/\brequire\(/.test(text) && !/^\s*(import|export)\s/m.test(text));
  const options = [path, `--format=${isCommonJs ? "cjs" : "esm"}`, `--target=node${process.versions.node}`, "--sourcemap=inline"];
  const source = execFileSync("esbuild", options, { encoding: "utf8", maxBuffer: 1 << 28 });
  return { format: isCommonJs ? "commonjs" : "module", source, shortCircuit: true };
}
