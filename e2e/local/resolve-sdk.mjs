// `e2e/cluster shell` loads this into Node, so that a script in any folder can import the SDK that setup has built.
import { registerHooks } from "node:module";
import { pathToFileURL } from "node:url";

// A package can import itself by its name.
const parentURL = pathToFileURL(`${process.env.SANDBOXRUN_CACHE}/typescript-sdk/package.json`).href;

registerHooks({
  resolve(specifier, context, next) {
    const isSdk = specifier.split("/")[0] === "sandboxrun";
    return next(specifier, isSdk ? { ...context, parentURL } : context);
  },
});
