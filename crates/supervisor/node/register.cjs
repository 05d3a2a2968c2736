// `import` does not search NODE_PATH as `require` does, so a hook leads it to the module.
"use strict";

const modules = require("node:module");
const { isMainThread } = require("node:worker_threads");

const url = require("node:url").pathToFileURL(`${__dirname}/agent_tools.js`).href;

function resolve(specifier, context, next) {
  return specifier === "agent_tools" ? { url, shortCircuit: true } : next(specifier, context);
}

if (modules.registerHooks) {
  modules.registerHooks({ resolve });
} else if (modules.register && isMainThread) {
  // Before Node 22.15, hooks run in a thread of their own, which loads this file too.
  const source = `const url = ${JSON.stringify(url)}; export ${resolve}`;
  modules.register(`data:text/javascript,${encodeURIComponent(source)}`);
}
