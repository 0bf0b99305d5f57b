// The page: what is shown, what is asked of the server, and what the mouse and the keys do.
import * as draw from "./drawing.js";
import { Edits, boundaries, holdsPoints } from "./edits.js";

const GRIP = 7; // pixels
const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function say(text, isError = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("error", isError);
}

async function ask(route, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body };
  const response = await fetch(route, options).catch(() => Promise.reject(Error("hdm label is not running")));
  if (!response.ok) throw Error(response.status === 400 ? (await response.json()).error : response.statusText);
  return response;
}

// One request at a time, and one more if things have changed meanwhile.
function coalesced(task) {
  let running = false, again = false;
  return async function run() {
    if (running) return void (again = true);
    running = true;
    await task().catch((error) => say(error.message, true));
    running = false;
    paint();
    if (again) (again = false), run();
  };
}

const opened = await (await ask("document")).json();
const edits = new Edits(opened);
let view = [0, Math.min(opened.duration, 10)];
let lanes = [], signals, tracks, selection, chosen, player;

const top = () => Number(byId("top").value);
const query = ([start, end]) => new URLSearchParams({ start, end, width: Math.max(lanes[0].canvas.clientWidth, 1), top: top() });

const loadSignals = coalesced(async () => {
  const asked = { view, top: top() };
  const [numbers, picture] = await Promise.all(["signals", "spectrogram"].map((route) => ask(`${route}?${query(view)}`)));
  signals = { ...asked, ...(await numbers.json()), image: await createImageBitmap(await picture.blob()) };
});

const loadTracks = coalesced(async () => {
  tracks = await (await ask(`tracks?${query(view)}`, JSON.stringify({ points: edits.points }))).json();
});

function scaleOf({ clientWidth: width, clientHeight: height }) {
  const [start, end] = view;
  return { width, height, x: (time) => ((time - start) / (end - start)) * width, time: (x) => start + (x / width) * (end - start) };
}

function paint() {
  for (const { canvas, painter } of lanes) {
    const scale = scaleOf(canvas), pen = canvas.getContext("2d");
    Object.assign(canvas, { width: scale.width * devicePixelRatio, height: scale.height * devicePixelRatio });
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
    painter(pen, scale);
    pen.fillStyle = "#1f4fbf18";
    if (selection) pen.fillRect(scale.x(selection[0]), 0, scale.x(selection[1]) - scale.x(selection[0]), scale.height);
    if (player) draw.upright(pen, scale, player.start + player.audio.currentTime, "red");
  }
  byId("lanes").dataset.view = view;
}

function refresh() {
  const unsaved = edits.text !== edits.saved;
  document.title = `${unsaved ? "* " : ""}${opened.name}`;
  byId("undo").disabled = !edits.past.length && edits.text === edits.settled;
  byId("redo").disabled = !edits.future.length;
  if (unsaved) say(`Unsaved changes. Save writes ${opened.destination}`);
  paint();
}

function show(start, end) {
  const length = clamp(end - start, Math.min(0.01, opened.duration), opened.duration);
  start = clamp(start, 0, opened.duration - length);
  view = [start, start + length];
  paint();
  loadSignals();
  loadTracks();
}

const zoom = (factor, at = (view[0] + view[1]) / 2) => show(...view.map((time) => at + factor * (time - at)));
const scroll = (share) => show(...view.map((time) => time + share * (view[1] - view[0])));

function choose(entry) {
  chosen = entry;
  selection = entry && entry[1] > entry[0] ? entry.slice(0, 2) : undefined;
  Object.assign(byId("label"), { disabled: !entry, value: entry?.[2] ?? "" });
  if (entry) byId("label").focus(), byId("label").select();
}

// A lane's `press` may return what to do while the mouse is dragged.
function selecting(from) {
  choose();
  return (to) => void (selection = Math.abs(to.x - from.x) > 2 ? [from.time, to.time].sort((a, b) => a - b) : undefined);
}

function pointAt({ x, y, scale }) {
  return edits.points.find(([time, , hertz]) => Math.hypot(scale.x(time) - x, scale.height * (1 - hertz / top()) - y) < GRIP);
}

const pointActions = {
  press(at) {
    const formant = Number(document.querySelector("[name=formant]:checked").value);
    const held = pointAt(at), point = held ?? [0, formant, 0];
    const others = edits.points.filter((other) => other !== point);
    const move = ({ time, hertz }) => {
      [point[0], point[2]] = [Math.min(Math.round(time * 100), Math.ceil(opened.duration * 100) - 1) / 100, Math.round(hertz)];
      edits.points = [...others.filter(([when, which]) => when !== point[0] || which !== point[1]), point];
      loadTracks();
    };
    if (!held) move(at);
    return move;
  },
  remove(at) {
    const point = pointAt(at);
    edits.points = edits.points.filter((other) => other !== point);
    loadTracks();
  },
};

function boundaryAt(tier, { x, scale }) {
  const distance = (index) => Math.abs(scale.x(tier[1][index][0]) - x);
  return boundaries(tier).filter((index) => distance(index) < GRIP).sort((a, b) => distance(a) - distance(b))[0];
}

const tierActions = (tier) => ({
  hover: (at) => (boundaryAt(tier, at) === undefined ? "text" : "ew-resize"),
  press(at, event) {
    const index = boundaryAt(tier, at);
    if (index === undefined) return choose(tier[1].find(([start, end]) => start <= at.time && at.time < end));
    choose(holdsPoints(tier) ? tier[1][index] : undefined);
    const time = tier[1][index][0];
    const handles = (event.altKey ? [tier] : edits.tiers).flatMap((one) =>
      boundaries(one).filter((place) => Math.abs(one[1][place][0] - time) < 1e-6).map((place) => [one, place]));
    return (to) => edits.moveBoundaries(handles, to.time);
  },
  add(at) {
    edits.addBoundary(tier, at.time);
    choose(tier[1].find(([start]) => start === at.time));
  },
  remove(at) {
    const index = boundaryAt(tier, at);
    if (index !== undefined) edits.removeBoundary(tier, index), choose();
  },
});

function addLane(name, kind, painter, actions = { press: selecting }) {
  const canvas = Object.assign(document.createElement("canvas"), { className: kind });
  byId("lanes").append(Object.assign(document.createElement("span"), { textContent: name, title: name }), canvas);
  lanes.push({ canvas, painter });
  let drag;
  const place = (event) => {
    const scale = scaleOf(canvas), box = canvas.getBoundingClientRect();
    const [x, y] = [event.clientX - box.left, event.clientY - box.top];
    const time = clamp(Number(scale.time(x).toFixed(5)), 0, opened.duration);
    return { x, y, scale, time, hertz: clamp(top() * (1 - y / scale.height), 50, top()) };
  };
  const on = (type, action) => canvas.addEventListener(type, (event) => {
    event.preventDefault();
    action(place(event), event);
  }, { passive: false });
  const finish = () => ((drag = undefined), edits.settle(), refresh());
  on("pointerdown", (at, event) => {
    if (event.button) return;
    document.activeElement.blur();
    edits.settle();
    canvas.setPointerCapture(event.pointerId);
    drag = actions.press(at, event);
    paint();
  });
  on("pointermove", (at) => {
    byId("position").textContent = `${at.time.toFixed(3)} s${kind === "spectrogram" ? `, ${at.hertz.toFixed(0)} Hz` : ""}`;
    canvas.style.cursor = actions.hover?.(at) ?? "";
    if (drag) drag(at), paint();
  });
  on("lostpointercapture", finish);
  on("dblclick", (at) => (actions.add?.(at), finish()));
  on("contextmenu", (at) => (actions.remove?.(at), finish()));
  on("wheel", (at, { deltaX, deltaY, shiftKey }) =>
    shiftKey || Math.abs(deltaX) > Math.abs(deltaY) ? scroll((deltaX + deltaY) / 1000) : zoom(1.002 ** deltaY, at.time));
}

function layOut() {
  byId("lanes").replaceChildren();
  lanes = [];
  addLane("waveform", "waveform", (pen, scale) => signals && draw.waveform(pen, scale, signals));
  addLane("spectrogram", "spectrogram", (pen, scale) => signals && draw.spectrogram(pen, scale, signals, tracks, edits.points), pointActions);
  for (const tier of edits.tiers) addLane(tier[0], "tier", (pen, scale) => draw.tier(pen, scale, tier, chosen), tierActions(tier));
  opened.traces.forEach((name, number) =>
    addLane(name, "trace", (pen, scale) => signals && draw.trace(pen, scale, signals.traces.times, signals.traces.values[number])));
  addLane("seconds", "ruler", (pen, scale) => draw.ruler(pen, scale, view));
  choose();
  say(`Save writes ${opened.destination}`);
  refresh();
  loadTracks();
}

function play() {
  const stop = () => (player?.audio.pause(), (player = undefined), (byId("play").textContent = "Play"), paint());
  if (player) return stop();
  const span = selection ?? view, audio = new Audio(`sound?${query(span)}`);
  const follow = () => player?.audio === audio && (paint(), requestAnimationFrame(follow));
  player = { audio, start: span[0] };
  audio.onended = stop;
  audio.onplaying = () => ((byId("play").textContent = "Stop"), follow());
  audio.play().catch((error) => error.name === "AbortError" || (stop(), say(error.message, true)));
}

async function save() {
  edits.settle();
  const text = edits.text;
  try {
    Object.assign(opened, await (await ask("save", text)).json());
  } catch (error) {
    return say(`Not saved: ${error.message}`, true);
  }
  edits.saved = text;
  say(`Saved ${opened.destination}`);
  refresh();
}

function addTier() {
  const name = byId("tier-name").value.trim();
  if (!name || edits.tiers.some(([other]) => other === name)) return say("A new tier needs a name of its own.", true);
  edits.tiers.push([name, [[0, opened.duration, ""]]]);
  edits.settle();
  byId("tier-name").value = "";
  layOut();
}

const commands = {
  play,
  save,
  undo: () => (edits.undo(), layOut()),
  redo: () => (edits.redo(), layOut()),
  "add-tier": addTier,
  "zoom-in": () => zoom(0.5),
  "zoom-out": () => zoom(2),
  "zoom-all": () => show(0, opened.duration),
  "zoom-selection": () => selection && show(...selection),
};
for (const [id, command] of Object.entries(commands)) byId(id).onclick = (event) => (event.detail && event.target.blur(), command());
byId("name").textContent = opened.name;
byId("top").onchange = loadSignals;
byId("label").oninput = ({ target }) => ((chosen[2] = target.value), refresh());
byId("label").onchange = () => edits.settle();

const plainKeys = { " ": play, "+": commands["zoom-in"], "-": commands["zoom-out"], ArrowLeft: () => scroll(-0.25), ArrowRight: () => scroll(0.25) };
document.querySelectorAll("[name=formant]").forEach((radio) => (plainKeys[radio.value] = () => radio.click()));
addEventListener("keydown", (event) => {
  const controlKeys = { s: save, z: event.shiftKey ? commands.redo : commands.undo, y: commands.redo };
  const finishKeys = event.target.id === "tier-name" ? { Enter: addTier } : { Enter: () => event.target.blur() };
  const ownKeys = event.target.matches("button, select") ? {} : event.target.type === "text" ? finishKeys : plainKeys;
  const command = event.ctrlKey || event.metaKey ? controlKeys[event.key.toLowerCase()] : ownKeys[event.key];
  if (command && !event.isComposing) event.preventDefault(), command();
});
addEventListener("beforeunload", (event) => edits.text !== edits.saved && event.preventDefault());
addEventListener("resize", () => show(...view));

layOut();
loadSignals();
