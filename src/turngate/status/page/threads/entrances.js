// The views that lead somewhere: signing in, starting a thread, and the one with no thread open.
import { tags } from "../dom.js";
import { call, connect, connection, isLive } from "./connection.js";
import { attempt, bound, field, problem } from "./controls.js";
import { startThread } from "./following.js";
import { overview, titleOf } from "./overview.js";
import { questionCard } from "./questions.js";
import { backLink } from "./thread.js";

const { a, button, code, datalist, div, form, h2, input, option, p, textarea } = tags;
const MOST_CARDS = 10;
const draft = {};

export function signIn() {
  const onSubmit = (event) => {
    event.preventDefault();
    connect("token", event.target.elements.token.value.trim());
    event.target.reset();
  };
  if (connection.state === "needsLink") {
    return div({ id: "gate", class: "card stack" },
      h2("You need a new link"),
      problem(connection.problem),
      p("Press Enter where ", code("turngate console"), " runs, or start it. Each link works once."));
  }
  return form({ id: "gate", class: "card stack", onSubmit },
    h2("Sign in"),
    problem(connection.problem),
    field("Your token", input({ id: "token", type: "password", required: true, autocomplete: "off" }),
      "The one that your other clients use for this server."),
    button({ class: "primary" }, "Sign in"));
}

function suggestions(id, key) {
  const values = new Set([...overview.threads.values()].map((each) => each[key]));
  return datalist({ id }, [...values].map((value) => option({ value })));
}

/** It objects only once, since a thread's environment may have folders that the server lacks. */
async function checkFolder(path) {
  if (!path || path === draft.doubted) return;
  const found = await call("fs/getMetadata", { path }).catch((error) => (isLive() ? null : Promise.reject(error)));
  if (found?.isDirectory) return;
  draft.doubted = path;
  throw new Error(`The server has no folder ${path}. Give its whole path, or press Start again to use it anyway.`);
}

export function newThread() {
  if (connection.folder) draft.folder ??= connection.folder;
  const onSubmit = attempt(draft, async () => {
    draft.folder = draft.folder?.trim();
    await checkFolder(draft.folder);
    location.hash = `thread/${await startThread(draft)}`;
    draft.text = "";
  });
  const name = { autocapitalize: "off", spellcheck: false, placeholder: "The server's default" };
  return [
    div({ class: "heading" }, backLink(), h2({ id: "title", tabIndex: -1 }, "New thread")),
    div({ class: "scrolls" }, form({ class: "column stack", onSubmit },
      field("What should the agent do?", textarea({ id: "task", rows: 5, required: true, ...bound(draft, "text") })),
      field("Folder", input({ id: "folder", list: "folders", ...name, ...bound(draft, "folder") })),
      field("Model", input({ id: "model", list: "models", ...name, ...bound(draft, "model") })),
      suggestions("folders", "cwd"),
      suggestions("models", "model"),
      problem(draft.problem),
      div(button({ id: "start", class: "primary" }, "Start")))),
  ];
}

/** Beside the list on a wide screen: the oldest questions of all threads. */
export function inbox() {
  const { questions, threads, isRead } = overview;
  if (!questions.length) {
    return isRead && p({ class: "empty soft" }, "Nothing waits for you. Open a thread, or start one.");
  }
  const source = ({ threadId, user }) =>
    threads.has(threadId) && a({ href: `#thread/${threadId}` }, user && `${user}: `, titleOf(threads.get(threadId)));
  return [
    div({ class: "heading" },
      h2(questions.length > MOST_CARDS
        ? `The oldest ${MOST_CARDS} of ${questions.length} questions`
        : "Waiting for you")),
    div({ class: "scrolls" }, div({ class: "column" }, questions.slice(0, MOST_CARDS).map((each) =>
      div({ key: each.id, class: "stack asked" }, source(each), questionCard(each, each.threadId))))),
  ];
}
