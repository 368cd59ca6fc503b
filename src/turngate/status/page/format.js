// Figures as people read them.

export function duration(ms) {
  if (ms === null) return "";
  if (ms < 1000) return `${+ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  if (ms < 120_000) return `${+(ms / 1000).toFixed(1)} s`;
  return ms < 7_200_000 ? `${+(ms / 60_000).toFixed(1)} min` : `${+(ms / 3_600_000).toFixed(1)} h`;
}

export const age = (ms) => (ms < 1000 ? "<1 s" : duration(Math.floor(ms / 1000) * 1000));

/** The time of day, with the date unless that is today. */
export function clock(ms) {
  const date = new Date(ms);
  const time = date.toLocaleTimeString("en-GB");
  if (date.toDateString() === new Date().toDateString()) return time;
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${time}`;
}

export function dollars(usd) {
  if (usd > 0 && usd < 0.0001) return `$${usd.toFixed(10).replace(/0+$/, "")}`;
  return `$${usd.toFixed(usd > 0 && usd < 1 ? 4 : 2)}`;
}

export function bytes(count) {
  if (count < 1024) return `${count} B`;
  return count < 2 ** 20 ? `${Math.round(count / 1024)} KiB` : `${(count / 2 ** 20).toFixed(1)} MiB`;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
