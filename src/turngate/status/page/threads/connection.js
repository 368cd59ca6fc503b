// The page's one WebSocket. It gets in, speaks JSON-RPC, and comes back after any loss.
import { redraw, redrawSoon } from "../dom.js";

const SHUT_OUT = { 4001: "needsLink", 4002: "needsToken" };
const RETRY_MS = [100, 300, 1000, 2000];
const PAUSE_MS = 150;
const LATE_MS = 6000; // the list is asked for every 4 s
const SILENCE_MS = 15_000;
const MESSAGE_BYTES = 1_000_000;
const UNUSED = ["turn/diff/updated", "thread/tokenUsage/updated", "account/rateLimits/updated"];

export const connection = {
  /** "connecting", "live", "lost", "needsLink" or "needsToken". */
  state: "connecting",
  /** Why the last link or token did not lead in. */
  problem: null,
  heardAt: 0,
  /** The folder that a new thread is offered. */
  folder: "",
};

const listeners = new Map();
const pending = new Map();
let socket = null;
let lastId = 0;
let failures = 0;
let retry = 0;

export const isLive = () => connection.state === "live";

/** The socket looks open, but the server is frozen or out of reach. */
export const isLate = () => isLive() && Date.now() - connection.heardAt > LATE_MS;

/** Hears a method's params and request id. "connected", "request" and "listed" are the page's own events. */
export function on(method, listener) {
  listeners.set(method, [...(listeners.get(method) ?? []), listener]);
}

export const tell = (method, ...parts) => listeners.get(method)?.forEach((listener) => listener(...parts));

/** A function that runs `read` and then redraws. Calls that come during a run make for one more. */
export function oneAtATime(read) {
  let isReading = false;
  let isDue = false;
  return async () => {
    isDue = true;
    if (isReading) return;
    isReading = true;
    while (isDue && isLive()) {
      isDue = false;
      await read();
      redraw();
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
    isReading = false;
  };
}

export async function call(method, params = {}) {
  if (!isLive() && method !== "initialize") throw new Error("Not sent: there was no connection to the server.");
  const id = ++lastId;
  send({ id, method, params });
  return new Promise((resolve, reject) => pending.set(id, { resolve, reject, sentAt: Date.now() }));
}

export function send(message) {
  const text = JSON.stringify(message, (_, value) => (typeof value === "string" ? value.toWellFormed() : value));
  if (new Blob([text]).size > MESSAGE_BYTES) throw new Error("That is over 1 MB, which is too long to send.");
  socket.send(text);
}

/** Opens a socket with a "link", a "token" or the tab's "session", or to "signOut". */
export function connect(kind = "session", secret = sessionStorage.getItem("session") ?? "") {
  drop();
  const address = new URL("socket", location.href);
  address.protocol = address.protocol.replace("http", "ws");
  const opening = (socket = new WebSocket(address));
  let isIn = false;
  opening.onopen = () => send({ kind, secret });
  opening.onclose = ({ code }) => closed(code, isIn ? "session" : kind, secret);
  opening.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    connection.heardAt = Date.now();
    if (message.session) {
      isIn = true;
      sessionStorage.setItem("session", message.session);
    } else if (message.release) initialize(message);
    else receive(message);
  };
}

async function initialize({ release, folder }) {
  const capabilities = { experimentalApi: true, optOutNotificationMethods: UNUSED };
  try {
    await call("initialize", { clientInfo: { name: "turngate-console", version: release }, capabilities });
  } catch {
    return socket?.close();
  }
  send({ method: "initialized" });
  failures = 0;
  Object.assign(connection, { state: "live", problem: null, folder });
  tell("connected");
  redraw();
}

function receive({ id, method, params, result, error }) {
  if (method) {
    tell(id === undefined ? method : "request", params, id, method);
  } else {
    const asked = pending.get(id);
    pending.delete(id);
    if (error) asked?.reject(Object.assign(new Error(error.message), { reason: error.data?.reason }));
    else asked?.resolve(result);
  }
  redrawSoon();
}

function drop() {
  clearTimeout(retry);
  if (socket) Object.assign(socket, { onopen: null, onmessage: null, onclose: null }).close();
  socket = null;
  if (isLive()) connection.state = "lost";
  for (const { reject } of pending.values()) reject(new Error("The connection was lost before the server replied."));
  pending.clear();
}

function closed(code, kind, secret) {
  drop();
  if (kind === "signOut" || (SHUT_OUT[code] && kind === "session" && secret)) {
    // A fresh page holds nothing of this user for the next one.
    sessionStorage.clear();
    return location.reload();
  }
  if (kind === "link" && SHUT_OUT[code] && sessionStorage.getItem("session")) return connect();
  if (SHUT_OUT[code]) {
    connection.state = SHUT_OUT[code];
    connection.problem = { link: "That link was used, or is too old.", token: "That token was not accepted." }[kind];
  } else if (kind === "token") {
    connection.problem = "The server cannot be reached.";
  } else {
    connection.state = "lost";
    const again = () => (kind === "link" ? connect(kind, secret) : connect());
    retry = setTimeout(again, RETRY_MS[failures++] ?? RETRY_MS.at(-1));
  }
  redraw();
}

// A phone that changes networks leaves a socket that looks open.
setInterval(() => {
  if (isLate()) redraw();
  const [oldest] = pending.values();
  if (oldest && Date.now() - Math.max(oldest.sentAt, connection.heardAt) > SILENCE_MS) closed(0, "session");
}, 1000);
