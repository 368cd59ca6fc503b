// The threads page. The address's fragment says what is open: `#thread/ID`, `#new` or nothing.
import { mount, redraw, tags } from "../dom.js";
import { COMMON_LOOKS, freshnessBadge, freshnessBanner } from "../freshness.js";
import { banner } from "../widgets.js";
import { connect, connection, isLate } from "./connection.js";
import { inbox, newThread, signIn } from "./entrances.js";
import { open, openThread } from "./following.js";
import { threadList } from "./list.js";
import { overview, settle } from "./overview.js";
import { keepPlace, threadView } from "./thread.js";

const { a, button, div, h1, header, main, span } = tags;
const LOOKS = { ...COMMON_LOOKS, lost: ["bad", "Offline", "The server does not answer. Trying again."] };
const TOO_LATE = "Your answer did not count: another client answered first, or the question was withdrawn.";
let hasMoved = false;

function page() {
  const state = isLate() ? "late" : connection.state;
  if (!LOOKS[state]) return [header(h1("turngate")), main(signIn())];
  const view = open ? threadView : location.hash === "#new" ? newThread : inbox;
  const waiting = overview.questions.length;
  return [
    header(
      h1("turngate"),
      span({ role: "status" },
        waiting > 0 && a({ id: "waiting", class: "badge warn", href: "#" }, `${waiting} waiting`)),
      freshnessBadge(LOOKS[state]),
      button({ id: "sign-out", class: "link", onClick: () => connect("signOut") }, "Sign out")),
    freshnessBanner(LOOKS[state], connection.heardAt)
      || (overview.problem && banner("banner", "bad", `Threads and questions may be out of date. ${overview.problem}`)),
    overview.wasTooLate && banner("too-late", "bad", TOO_LATE),
    main({ id: "panes", class: `${view === inbox ? "at-list" : "at-main"} ${state}` },
      threadList(),
      div({ id: "view" }, view())),
  ];
}

function afterDrawing() {
  keepPlace();
  if (hasMoved) (document.getElementById("title") ?? document.getElementById("new"))?.focus();
  hasMoved = false;
}

/** Takes a link's code out of the address, and uses it. */
function takeLink() {
  const code = location.hash.match(/^#link=(.*)/)?.[1];
  if (!code) return false;
  history.replaceState(null, "", location.pathname);
  connect("link", code);
  return true;
}

const route = () => openThread(location.hash.match(/^#thread\/([\w-]+)$/)?.[1] ?? null);

addEventListener("hashchange", () => {
  takeLink();
  route();
  settle();
  overview.wasTooLate = false;
  hasMoved = true;
  redraw();
});
addEventListener("resize", keepPlace);
if (!takeLink()) connect();
route();
mount(page, document.getElementById("page"), afterDrawing);
