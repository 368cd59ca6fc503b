// The operator's view: read-only, and with no word of any prompt.
import { mount, tags } from "../dom.js";
import { cost } from "./cost.js";
import { feed, freshness, startFeed } from "./feed.js";
import { findings } from "./findings.js";
import { banner, topBar } from "./header.js";
import { summary } from "./summary.js";
import { cluster, connections, tasks, workers } from "./tables.js";
import { threads } from "./threads.js";
import { timeline } from "./timeline.js";

const { main } = tags;
const CARDS = [summary, findings, cost, timeline, threads, workers, connections, cluster, tasks];

function page() {
  const { status } = feed;
  return [
    topBar(),
    main({ class: freshness() === "live" ? "" : "stale" }, banner(), status && CARDS.map((card) => card(status))),
  ];
}

mount(page, document.getElementById("page"));
startFeed();
