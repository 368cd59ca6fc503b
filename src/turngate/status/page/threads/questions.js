// The card for each kind of question. It shows all of what is asked, with the buttons after it.
import { tags } from "../dom.js";
import { counted } from "../format.js";
import { isLive } from "./connection.js";
import { attempt, problem } from "./controls.js";
import { elicitationFields, elicitedContent, userAnswers, userFields } from "./forms.js";
import { answer, overview, titleOf } from "./overview.js";
import { boxed, exactName, fileChange, isWebAddress, json, linesOf, link, splitCommand, visible } from "./text.js";

const { a, button, div, form, h3, li, p, ul } = tags;
const DECISIONS = {
  accept: "Approve", acceptForSession: "Approve for this session", decline: "Decline", cancel: "Decline and stop",
};
const DECLINE_ELICITATION = { id: "decline", name: "Decline", result: () => ({ action: "decline" }) };

const said = (text) => text && p({ class: "as-typed" }, visible(text));

function decisionChoice(decision) {
  const rule = decision.acceptWithExecpolicyAmendment?.execpolicy_amendment;
  const host = decision.applyNetworkPolicyAmendment?.network_policy_amendment;
  const words = rule?.map((word) => (/^[\w./=:@%+-]+$/.test(word) ? word : JSON.stringify(word))).join(" ");
  const name = (rule && ["Always approve ", exactName(`${words} …`)])
    ?? (host && [`Always ${host.action} `, exactName(host.host)])
    ?? DECISIONS[decision];
  return { id: rule || host ? "always" : decision, name, result: () => ({ decision }) };
}

function command({ params }) {
  const host = params.networkApprovalContext?.host;
  const isTyped = params.kind === "writeStdin";
  const { shell, script } = isTyped ? { script: params.command } : splitCommand(params.command);
  const lines = linesOf(script).length;
  const place = [lines > 1 ? `${lines} lines, in ` : "In ", exactName(params.cwd)];
  const title = isTyped ? "Type this into a running command?" : "Run this command?";
  return {
    title: host ? ["Let this command reach ", exactName(host), "?"] : title,
    body: [said(params.reason), boxed(script), p({ class: "soft" }, place, shell && [", with ", exactName(shell)])],
    choices: params.availableDecisions.map(decisionChoice),
  };
}

function patch({ params, changes }) {
  const isShown = changes?.length > 0;
  return {
    title: isShown ? `Change ${counted(changes.length, "file")}?` : "The patch cannot be shown",
    body: [said(params.reason), changes?.map((each) => fileChange(each))],
    choices: (isShown ? Object.keys(DECISIONS) : ["decline", "cancel"]).map(decisionChoice),
  };
}

function permissions({ params }) {
  const { fileSystem, network } = params.permissions;
  const paths = fileSystem?.entries?.map(({ access, path }) => [access, path.path ?? json(path)])
    ?? ["read", "write"].flatMap((access) => fileSystem?.[access]?.map((path) => [access, path]) ?? []);
  const grant = (scope) => () => ({ permissions: params.permissions, scope });
  return {
    title: "Grant these permissions?",
    body: [
      said(params.reason),
      ul({ class: "grants" },
        network?.enabled && li("Use the network"),
        paths.map(([access, path]) => li({ read: "Read ", write: "Write " }[access] ?? `${access} `, exactName(path)))),
    ],
    choices: [
      { id: "accept", name: "Grant for this turn", result: grant("turn") },
      { id: "acceptForSession", name: "Grant for this session", result: grant("session") },
      { id: "decline", name: "Decline", result: () => ({ permissions: {} }) },
    ],
  };
}

function userInput({ params, values }) {
  return {
    title: params.questions.length > 1 ? "The agent has questions" : "The agent has a question",
    body: userFields(params.questions, values),
    choices: [
      { id: "accept", name: "Answer", result: () => ({ answers: userAnswers(params.questions, values) }) },
      { id: "decline", name: "Skip", result: () => ({ answers: {} }) },
    ],
  };
}

function elicitation({ params, values }) {
  const { _meta: meta, requestedSchema: schema, url } = params;
  const isCall = meta?.codex_approval_kind === "mcp_tool_call";
  const accept = (more) => () =>
    ({ action: "accept", content: schema ? elicitedContent(schema, values) : null, ...more });
  return {
    title: isCall ? "Run this tool?" : ["The MCP server ", exactName(params.serverName), " asks"],
    body: [
      said(params.message),
      isCall && boxed(json(meta.tool_params)),
      url && [boxed(url), isWebAddress(url) && p(link(url, "Open this address"))],
      schema && elicitationFields(schema, values),
    ],
    choices: [
      { id: "accept", name: isCall ? "Approve" : url ? "Done" : "Send", result: accept() },
      meta?.persist && {
        id: "acceptForSession", name: DECISIONS.acceptForSession, result: accept({ _meta: { persist: "session" } }),
      },
      DECLINE_ELICITATION,
    ].filter(Boolean),
  };
}

function clientTool({ params }) {
  return {
    title: ["Waiting for a client to run its tool ", exactName(params.tool)],
    body: [
      boxed(json(params.arguments)),
      p({ class: "soft" }, "The client that has this tool must resume the thread."),
    ],
    choices: [
      { id: "decline", name: "Fail the call", result: () => ({ success: false, errorMessage: "The user declined." }) },
    ],
  };
}

const KINDS = {
  "item/commandExecution/requestApproval": ["Approve a command", command],
  "item/fileChange/requestApproval": ["Approve a patch", patch],
  "item/permissions/requestApproval": ["Grant permissions", permissions],
  "item/tool/requestUserInput": ["Answer a question", userInput],
  "mcpServer/elicitation/request": ["Answer an MCP server", elicitation],
  "item/tool/call": ["Waits for a client", clientTool],
};

/** What a question wants, in a few words. */
export const wish = ({ method, params }) => (params.networkApprovalContext ? "Approve a host" : KINDS[method][0]);

/** An MCP server writes its own form, and one that makes no sense must not take the page down. */
function drawn(question) {
  try {
    return KINDS[question.method][1](question);
  } catch (error) {
    if (!question.params.requestedSchema) throw error;
    const title = "An MCP server's form cannot be shown";
    return { title, body: said(question.params.message), choices: [DECLINE_ELICITATION] };
  }
}

export function questionCard(question, openId) {
  question.values ??= {};
  const hasFields = question.params.questions || question.params.requestedSchema;
  const { title, body, choices } = hasFields ? drawn(question) : (question.drawn ??= drawn(question));
  const isOff = overview.isSettling || !isLive();
  const choose = (choice) => attempt(question, async ({ target }) => {
    if (isOff || (choice.id === "accept" && !target.closest("form").reportValidity())) return;
    await answer(question, choice.result());
    document.getElementById("scroller")?.focus({ preventScroll: true });
  });
  const choiceButton = (choice) => button({
    type: "button", name: choice.id, class: choice.id === "accept" ? "primary" : "",
    "aria-disabled": isOff || !!question.isBusy, onClick: choose(choice),
  }, choice.name);
  const isPlain = ({ id }) => id === "accept" || id === "decline";
  const others = choices.filter((each) => !isPlain(each));
  const asker = question.threadId !== openId && overview.threads.get(question.threadId);
  const props = { key: question.id, class: "question", "aria-labelledby": `ask-${question.id}` };
  return form({ ...props, onSubmit: (event) => event.preventDefault() },
    asker && p({ class: "soft" }, "From the sub-agent ", a({ href: `#thread/${asker.id}` }, titleOf(asker))),
    h3({ id: `ask-${question.id}` }, title),
    body,
    problem(question.problem),
    div({ class: "choices" }, choices.filter(isPlain).map(choiceButton)),
    others.length > 0 && div({ class: "choices others" }, others.map(choiceButton)));
}
