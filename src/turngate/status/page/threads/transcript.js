// The items and turns of one thread that the page has read or heard of, and the part that it shows.

export const PAGE = 100;
const SHOWN = 2 * PAGE;
const OUTPUT_CHARACTERS = 200_000;

export class Transcript {
  /** Oldest first. Each has `key`, `turnId`, `item`, `isOpen`, and its last drawing as `view`. */
  entries = [];
  turns = new Map();
  newestTurnId = null;
  /** Where the next older pages begin. */
  itemsCursor = null;
  turnsCursor = null;
  /** The index after the last entry that is shown, or null to show the newest. */
  end = null;
  #byKey = new Map();

  get range() {
    const end = Math.min(this.end ?? Infinity, this.entries.length);
    return [Math.max(0, end - SHOWN), end];
  }

  get runningTurn() {
    return [...this.turns.values()].find((turn) => turn.status === "inProgress");
  }

  /** Stops the shown part from moving on, once it is full. */
  hold() {
    this.end ??= Math.max(this.entries.length, SHOWN);
  }

  move(pages) {
    const end = Math.max(SHOWN, this.range[1] + pages * PAGE);
    this.end = Math.min(end, Math.max(this.entries.length, SHOWN));
  }

  /** Takes a page that is older than all so far, newest first. */
  addOlder(page) {
    const fresh = page.filter((each) => !this.#byKey.has(`${each.turnId} ${each.item.id}`));
    const added = fresh.reverse().map((each) => this.#entry(each.turnId, each.item));
    if (this.end !== null) this.end = this.range[1] + added.length;
    this.entries = added.concat(this.entries);
  }

  put(turnId, item, isOpen) {
    let entry = this.#byKey.get(`${turnId} ${item.id}`);
    if (!entry) this.entries.push((entry = this.#entry(turnId, item)));
    Object.assign(entry, { item, isOpen, view: null, isCut: false });
  }

  /** A page can be older than an event, so a turn that has ended stays so. */
  putTurn(turn) {
    if (turn.status !== "inProgress" || !this.turns.has(turn.id)) this.turns.set(turn.id, turn);
  }

  /** Adds streamed text to a field of an item, or to one `part` of a field that is a list. */
  append({ turnId, itemId, delta }, field, part) {
    const entry = this.#byKey.get(`${turnId} ${itemId}`);
    if (!entry?.isOpen) return;
    const [holder, key] = part === undefined ? [entry.item, field] : [entry.item[field], part];
    holder[key] = (holder[key] ?? "") + delta;
    if (field === "aggregatedOutput" && holder[key].length > 2 * OUTPUT_CHARACTERS) {
      holder[key] = holder[key].slice(-OUTPUT_CHARACTERS);
      entry.isCut = true;
    }
    entry.view = null;
  }

  #entry(turnId, item) {
    const entry = { key: `${turnId} ${item.id}`, turnId, item, isOpen: false, view: null };
    this.#byKey.set(entry.key, entry);
    return entry;
  }
}
