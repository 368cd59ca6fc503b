// Starts each Node that a hook, an MCP server or an auth command of the user's runs.
// Node seeks the packages that -r, --import and -e name from the current folder. This has it seek
// them from its script's folder instead, or from / if there is no script.
const Module = require("module");
const { isMainThread } = require("worker_threads");
const { pathToFileURL } = require("url");

const PATH = /^(\.{0,2}\/|(file|data|node):)/;

function detach() {
  const options = [...process.execArgv, process.env.NODE_OPTIONS].join(" ");
  const inline = process.execArgv.some((each) => /^(-e|-p|-pe|--eval|--print)(=|$)/.test(each));
  const hasScript = !inline && (process.argv[1] || "").startsWith("/");
  if (isMainThread) process.env.TURNGATE_NODE_SCRIPT = hasScript ? process.argv[1] : "/none";
  const script = process.env.TURNGATE_NODE_SCRIPT || "/none";

  const resolve = Module._resolveFilename;
  Module._resolveFilename = function (name, parent, ...rest) {
    if (/^(internal\/preload|\[eval\]|\[stdin\])$/.test(parent && parent.id) && !PATH.test(name)) {
      return Module.createRequire(script).resolve(name);
    }
    return resolve.call(this, name, parent, ...rest);
  };
  if (!isMainThread) return;

  const named = options.matchAll(/(?:^| )--(?:experimental-)?(loader|import)[ =]"?(\S+)/g);
  for (const [, kind, name] of named) {
    if (!PATH.test(name) && (kind === "loader" || !Module.register)) {
      throw new Error(`turngate: name ${name} by its path, or Node would seek it in the workspace`);
    }
  }
  const fromStdin = !inline && !hasScript;
  if (Module.register && (fromStdin || /import|--test-reporter/.test(options))) {
    const here = pathToFileURL(`${process.cwd()}/`).href;
    const places = JSON.stringify([here, pathToFileURL(script).href]);
    const hook = `const [here, script] = ${places};
      export function resolve(name, context, next) {
        const from = decodeURI(context.parentURL).replace(/\\[(eval\\d*|stdin)\\]$/, "");
        const moves = from === decodeURI(here) && !${PATH}.test(name);
        return next(name, moves ? { ...context, parentURL: script } : context);
      }`;
    Module.register(`data:text/javascript,${encodeURIComponent(hook)}`);
  }
}

// Whoever runs one of a project's npm scripts has chosen the project's packages.
if ((process.env.npm_lifecycle_event || "npx") === "npx") detach();
