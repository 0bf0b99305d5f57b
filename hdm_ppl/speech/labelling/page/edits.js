// What the user can change, with undo. A tier is [name, [[start, end, label], ...]], and a point [time, formant, Hz].
const SHORTEST = 0.001;

export const holdsPoints = ([, entries]) => entries.length > 0 && entries[0][0] === entries[0][1];

// Boundary i is the start of entry i. An interval tier's first cannot move.
export const boundaries = (tier) => [...tier[1].keys()].slice(holdsPoints(tier) ? 0 : 1);

export class Edits {
  constructor({ tiers, points, duration }) {
    Object.assign(this, { tiers, points, duration, past: [], future: [] });
    this.saved = this.settled = this.text;
  }

  get text() {
    return JSON.stringify({ tiers: this.tiers, points: this.points });
  }

  // Makes whatever has changed one step to undo.
  settle() {
    if (this.text === this.settled) return;
    this.past.push(this.settled);
    this.future = [];
    this.settled = this.text;
  }

  travel(from, to) {
    if (!from.length) return;
    to.push(this.settled);
    this.settled = from.pop();
    Object.assign(this, JSON.parse(this.settled));
  }

  undo() {
    this.settle();
    this.travel(this.past, this.future);
  }

  redo() {
    this.settle();
    this.travel(this.future, this.past);
  }

  // Each handle is [tier, boundary]. None passes its neighbours.
  moveBoundaries(handles, time) {
    for (const [tier, index] of handles) {
      const entries = tier[1];
      const next = holdsPoints(tier) ? (entries[index + 1]?.[0] ?? this.duration) : entries[index][1];
      const now = entries[index][0];
      time = Math.max(time, Math.min(now, (entries[index - 1]?.[0] ?? 0) + SHORTEST));
      time = Math.min(time, Math.max(now, next - SHORTEST));
    }
    for (const [tier, index] of handles) {
      tier[1][holdsPoints(tier) ? index : index - 1][1] = time;
      tier[1][index][0] = time;
    }
  }

  addBoundary(tier, time) {
    const entries = tier[1];
    if (entries.some(([start, end]) => Math.min(Math.abs(start - time), Math.abs(end - time)) < SHORTEST)) return;
    const index = entries.findLastIndex(([start]) => start < time);
    entries.splice(index + 1, 0, [time, holdsPoints(tier) ? time : entries[index][1], ""]);
    if (!holdsPoints(tier)) entries[index][1] = time;
  }

  // The two labels are joined, so that neither is lost.
  removeBoundary(tier, index) {
    const points = holdsPoints(tier);
    const [[, end, label]] = tier[1].splice(index, 1);
    if (!tier[1].length) tier[1].push([0, this.duration, ""]);
    if (points) return;
    const earlier = tier[1][index - 1];
    earlier.splice(1, 2, end, [earlier[2], label].filter(Boolean).join(" "));
  }
}
