// The review app's page: it opens results, hands the reader's actions to their result's queue, and shows what comes back.
"use strict";

const TOKEN = new URLSearchParams(location.search).get("token");
const LOAD_DELAY_MS = 250;  // a result that is only passed through is not loaded
const SHARP_DELAY_MS = 80;
const GLANCE_MS = 750;  // a screen that comes unasked takes no action for so long, since a quick second one was not meant for it
const CONFLICT = 409;
const HINT = "Pause, and drag a handle to correct the contour. With Shift the whole wall moves, and with Alt the whole outline.";
const byId = id => document.getElementById(id);
const address = path => `${path}?token=${encodeURIComponent(TOKEN)}`;
const casePath = (name, part = "") => `/cases/${encodeURIComponent(name)}${part}`;
const sleep = ms => new Promise(resolve => setTimeout(resolve, ms));

async function request(path, body) {
  // With `keepalive`, a request outlives the tab.
  const options = body && {method: "POST", keepalive: true, headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)};
  const response = await fetch(address(path), options).catch(() => {
    throw {message: "The server does not answer, so this was not saved. Start it again, and open its new address"};
  });
  const content = await response.json().catch(() => ({}));
  if (!response.ok) throw {message: `The server answered ${response.status}`, ...content, status: response.status};
  return content;
}

function say(text, isProblem = false) {
  Object.assign(byId("message"), {textContent: text, title: text, className: isProblem ? "problem" : ""});
}

/** Shows an error. One about a result that the reader has left says which. */
function complain(error, name = main.name) {
  if (name !== main.name) return say(`Not saved in ${name}: ${error.message}.`, true);
  say(`${error.message[0].toUpperCase()}${error.message.slice(1)}.`, true);
  if (error.is_missing) byId("locate").hidden = false;
}

/** Shows a dialog with one field, and gives what was typed, or null. */
function ask(id) {
  const dialog = byId(id);
  dialog.querySelector("input").value = dialog.returnValue = "";
  dialog.showModal();
  return new Promise(resolve => { dialog.onclose = () => resolve(dialog.returnValue ? dialog.querySelector("input").value : null); });
}

/** One result on the screen: its viewer, its timeline and its numbers. */
class Pane {
  constructor(root, heading) {
    Object.assign(this, {root, heading, viewer: new Viewer(root), name: null, screen: null, isLoaded: false});
    this.visit = null;  // new at every opening, even of the same result, so that a late answer can be told apart
    this.unshown = null;  // an answer that waits for a drag to end
  }

  /** Empties the pane for a result, and gives the new visit. */
  begin(name) {
    Object.assign(this, {name, visit: Symbol(name), screen: null, unshown: null, isLoaded: false});
    this.viewer.play(false);
    this.viewer.setPictures(null);
    this.viewer.frame = 0;
    this.viewer.zoomBy(0);
    this.heading.replaceChildren(element("h1", "", name));
    for (const part of [".timeline", ".numbers"]) this.root.querySelector(part).replaceChildren();
    return this.visit;
  }

  async open() {
    const {name, visit} = this;
    const [screen, pictures] = await Promise.all([request(casePath(name)), request(casePath(name, "/pictures"))]);
    if (this.visit !== visit) return;
    this.viewer.setPictures(pictures);
    this.show(screen);
    this.viewer.play(true);
  }

  /** Has the server read the input. A result without a report gets its pictures only now. */
  async load() {
    const {name, visit} = this, screen = await request(casePath(name, "/load"), {});
    if (this.visit === visit && !this.viewer.pictures) {
      const pictures = await request(casePath(name, "/pictures"));
      if (this.visit !== visit) return null;
      this.viewer.setPictures(pictures);
      if (screen.revision === this.screen.revision) this.show(screen);
      this.viewer.play(true);
    }
    if (this.visit !== visit) return null;
    this.isLoaded = true;
    return screen;
  }

  show(screen) {
    Object.assign(this, {screen, unshown: null});
    this.heading.innerHTML = screen.heading;  // the server's templates have escaped all text
    for (const part of ["timeline", "numbers"]) this.root.querySelector(`.${part}`).innerHTML = screen[part];
    this.viewer.setData(structuredClone(screen.viewer));
  }
}

const main = new Pane(byId("main"), byId("heading")), other = new Pane(byId("other"), byId("other").querySelector(".heading"));
const worklist = new Worklist(openCase), editor = new Editor(main.viewer, say);
const queues = new Map();  // the latest of each result, which may still be sending after the reader has left
let CaseQueue;  // imported at the start, since its address needs the token
let shownQueue = null, sharpTimer = null;

/** Directs the reader's actions to a queue. With null, the page takes none. */
function useQueue(queue) {
  shownQueue = queue;
  editor.queue = queue && main.screen.row.reading === "open" && main.screen.is_plane ? queue : null;
  byId("tools").disabled = !editor.isEnabled;
  for (const button of document.querySelectorAll("#sign, #reject, #reopen, #confirm button")) button.disabled = !queue;
  main.viewer.draw();
}

/** Presents a screen and, after a pause, takes actions on its revision. */
async function startQueue(screen, pauseMs = 0) {
  const {name, visit} = main;
  present(screen);
  if (pauseMs) await sleep(pauseMs);
  if (main.visit !== visit) return;
  const queue = new CaseQueue(screen, {
    post: (route, body) => {
      if (main.visit === visit) document.body.classList.add("busy");
      return request(casePath(name, route), body);
    },
    onSaved: (route, answer) => {
      worklist.update(answer.row);
      if (route === "/confirmation" && answer.exam_row) worklist.update({name, view: answer.exam_row.view, stage: answer.exam_row.stage});
      if (main.visit === visit && !queue.isBusy) showSaved(route, answer);
    },
    onRefused: error => main.visit === visit ? showRefused(error) : complain(error, name),
  });
  queues.set(name, queue);
  useQueue(queue);
}

function showSaved(route, screen) {
  document.body.classList.remove("busy");
  if (route === "/confirmation") return openCase(main.name);
  if (route === "/edits") {
    main.unshown = screen;
    return showLatestEdit();
  }
  const next = screen.row.reading !== "open" && worklist.nextOpen();
  if (next) return openCase(next, GLANCE_MS);
  startQueue(screen);
  say("Saved.");
}

/** Presents the last answer, unless a later drag or nudge is already on the screen, which must not jump back. */
function showLatestEdit() {
  if (!main.unshown || !shownQueue || shownQueue.isBusy || main.viewer.isDragging) return;
  present(main.unshown);
  say("Saved.");
}

async function showRefused(error) {
  const {name, visit} = main, lastKnown = main.unshown ?? main.screen;
  useQueue(null);
  editor.finish();
  complain(error);
  const screen = await request(casePath(name)).catch(() => lastKnown);
  if (main.visit !== visit) return;
  document.body.classList.remove("busy");
  startQueue(screen, error.status === CONFLICT ? GLANCE_MS : 0);
}

function present(screen) {
  main.show(screen);
  worklist.update(screen.row);
  const isOpen = screen.row.reading === "open";
  byId("undo").disabled = !screen.can_undo;
  byId("redo").disabled = !screen.can_redo;
  byId("mark-flash").hidden = !screen.is_perfusion;
  byId("view").value = screen.display.view ?? "";
  byId("mirrored").checked = screen.display.mirrored;
  byId("apex-down").checked = screen.display.apex_down;
  byId("sign").hidden = byId("reject").hidden = !isOpen;
  byId("reopen").hidden = isOpen;
  const row = screen.exam_row, isFlash = row?.flash === "yes";
  byId("confirm").hidden = !(row && isOpen && (row.confirmed === "no" || (isFlash && !screen.is_perfusion)));
  byId("confirm-range").hidden = byId("confirm-range").control.disabled = !isFlash;
  byId("confirm-view").value = screen.display.view ?? row?.view ?? "";
  byId("confirm-stage").value = row?.stage ?? (isFlash ? "" : "rest");
  main.viewer.draw();
}

async function openCase(name, pauseMs = 0) {
  if (!name) return;
  editor.finish();
  shownQueue?.flush();
  useQueue(null);
  const visit = main.begin(name);
  history.replaceState(null, "", `#${encodeURIComponent(name)}`);
  worklist.select(name);
  document.body.classList.remove("busy");
  delete document.body.dataset.loaded;
  for (const form of [byId("locate"), byId("confirm")]) {
    form.reset();
    form.hidden = true;
  }
  byId("print").href = address(casePath(name, "/report"));
  const choices = worklist.companions(name).map(row => new Option([row.name, row.stage, row.view].filter(Boolean).join(" · "), row.name));
  byId("compare").replaceChildren(new Option("Compare…", ""), ...choices);
  compare("");
  say("");
  try {
    await queues.get(name)?.flush();
    if (main.visit === visit) await main.open();
    if (main.visit !== visit) return;
    startQueue(main.screen, pauseMs);
    if (!main.screen.is_plane) return sayUnlessProblem("A 3D result can be signed or rejected.");
    await sleep(LOAD_DELAY_MS);
    if (main.visit === visit) await loadInput();
  } catch (error) {
    if (main.visit === visit) complain(error);
  }
}

/** Gives a hint, but leaves a refusal standing, which may be about the result that the reader has just left. */
function sayUnlessProblem(text) {
  if (byId("message").className !== "problem") say(text);
}

async function loadInput() {
  if (!editor.picking) sayUnlessProblem("Reading the input…");
  const loaded = await main.load();
  if (!loaded) return;
  const hint = main.screen.row.status === "failed" ? "If this is an apical view, set its view or display, or draw the ventricle." : HINT;
  const isOpen = main.screen.row.reading === "open";
  if (byId("message").textContent === "Reading the input…") say(loaded.notice ?? (isOpen ? hint : ""), Boolean(loaded.notice));
  document.body.dataset.loaded = main.name;
  sharpen();
}

async function compare(name) {
  byId("other").hidden = !name;
  byId("panes").classList.toggle("two", Boolean(name));
  const visit = other.begin(name);
  if (!name) return;
  try {
    await other.open();
    if (other.visit === visit && !other.screen.has_pictures) await other.load();
  } catch (error) {
    if (other.visit === visit) say(error.message, true);
  }
}

/** Sends an edit that begins and ends in the same moment. */
function send(action) {
  editor.queue?.edit(action);
}

async function judge(state) {
  const queue = shownQueue;
  document.activeElement.blur();  // or a held Enter would press the button again
  editor.finish();
  const comment = state === "rejected" ? await ask("why") : "";
  if (comment === null || !queue.isOpen) return;
  queue.judge(state, comment);
  useQueue(null);
}

function sharpen() {
  const {viewer} = main, frame = viewer.frame, name = main.name;
  clearTimeout(sharpTimer);
  if (viewer.timer !== null || !main.isLoaded || viewer.sharp?.frame === frame) return;
  sharpTimer = setTimeout(() => {
    const image = Object.assign(new Image(), {src: address(casePath(name, `/frames/${frame}`))});
    image.onload = () => { if (main.name === name) { viewer.sharp = {frame, image}; viewer.draw(); } };
  }, SHARP_DELAY_MS);
}

const mark = phase => () => send({kind: "mark", phase, frame: main.viewer.frame});
const setDisplay = () => send({kind: "display", mirrored: byId("mirrored").checked, apex_down: byId("apex-down").checked});
const BUTTONS = {
  "mark-ed": mark("ed"), "mark-es": mark("es"), "mark-flash": mark("flash"),
  "drop-beat": () => send({kind: "drop beat", frame: main.viewer.frame}),
  untrace: () => send({kind: "trace", frame: main.viewer.frame, points: null}),
  undo: () => send({kind: "undo"}), redo: () => send({kind: "redo"}), reset: () => send({kind: "reset"}),
  draw: () => editor.pick(["Click one mitral hinge.", "Click the apex of the cavity.", "Click the other mitral hinge."],
    (points, queue) => queue.edit({kind: "draw", frame: main.viewer.frame, points})),
  scale: () => editor.pick(["Click one end of a known length.", "Click its other end."], async (points, queue) => {
    const length = await ask("length");
    if (length) queue.edit({kind: "scale", points, length_mm: Number(length)});
  }),
  sign: () => judge("signed"), reject: () => judge("rejected"), reopen: () => judge("open"),
  keys: () => byId("help").showModal(),
};
for (const [id, action] of Object.entries(BUTTONS)) byId(id).onclick = action;
byId("view").onchange = event => { send({kind: "view", view: event.target.value || null}); event.target.blur(); };
byId("mirrored").onchange = byId("apex-down").onchange = setDisplay;
byId("compare").onchange = event => { compare(event.target.value); event.target.blur(); };
byId("locate").onsubmit = event => {
  event.preventDefault();
  const {name, visit} = main;
  request(casePath(name, "/input"), {path: byId("path").value}).then(() => {
    if (main.visit === visit) openCase(name);
  }, error => complain(error, name));
};
byId("confirm").onsubmit = event => {
  event.preventDefault();
  if (!shownQueue) return;
  const cells = {view: byId("confirm-view").value, stage: byId("confirm-stage").value.trim()}, range = byId("confirm-range");
  if (!range.hidden && range.control.value) cells.dynamic_range_db = range.control.valueAsNumber;
  editor.finish();
  shownQueue.confirm(cells);
  useQueue(null);
  say("Analysing it as confirmed…");
};
main.root.addEventListener("change", ({target: {dataset}}) => {
  if (dataset.beat) send({kind: "drop beat", frame: Number(dataset.beat)});
  if (dataset.segment) send({kind: "drop segment", segment: Number(dataset.segment)});
});
main.viewer.onShow = sharpen;
main.viewer.onLetGo = showLatestEdit;
document.onvisibilitychange = () => shownQueue?.flush();  // a tab may be closed without `beforeunload`
window.onbeforeunload = event => {
  editor.finish();
  shownQueue?.flush();
  // Only the request that is under way outlives the tab, and nobody would see it refused.
  if ([...queues.values()].some(queue => queue.isBusy)) event.preventDefault();
};

listenToKeys(() => {
  // A held key acts once, or it would go on to act on a screen that the reader has not seen.
  const once = action => event => { if (!event.repeat) action(); };
  const press = id => once(() => { if (!byId(id).hidden) byId(id).click(); });
  const keys = {
    ...main.viewer.keys(),
    j: () => openCase(worklist.neighbour(1)), k: () => openCase(worklist.neighbour(-1)), "/": () => byId("search").focus(),
    D: press("mark-ed"), S: press("mark-es"), F: press("mark-flash"), x: press("drop-beat"), Delete: press("untrace"),
    "Ctrl+z": press("undo"), "Ctrl+Z": press("redo"), "Ctrl+y": press("redo"), n: press("draw"), l: press("scale"),
    m: press("mirrored"), i: press("apex-down"), w: () => byId("view").focus(), v: () => byId("compare").focus(),
    a: press("sign"), r: press("reject"), o: press("reopen"), p: press("print"), "Ctrl+p": press("print"), "?": press("keys"),
    h: () => editor.chooseHandle(1), H: () => editor.chooseHandle(-1), Escape: () => editor.stopPicking(),
  };
  if (!byId("confirm").hidden && document.activeElement === document.body) keys.Enter = once(() => byId("confirm").requestSubmit());
  const moves = {Left: [-1, 0], Right: [1, 0], Up: [0, -1], Down: [0, 1]};
  for (const [name, move] of Object.entries(moves)) keys[`Shift+Arrow${name}`] = () => editor.nudge(move);
  main.root.querySelectorAll("[data-segment]").forEach((box, place) => { keys[place + 1] = once(() => box.click()); });
  // Side by side, both clips play, and go to their ED or ES, together.
  for (const key of other.name ? [" ", "d", "s", "f"] : []) keys[key] = () => [main, other].forEach(pane => pane.viewer.keys()[key]());
  return keys;
});

useQueue(null);
Promise.all([request("/worklist"), import(address("/static/case_queue.mjs"))]).then(([rows, module]) => {
  CaseQueue = module.CaseQueue;
  worklist.rows = rows;
  worklist.draw();
  const named = decodeURIComponent(location.hash.slice(1));
  return openCase(rows.some(row => row.name === named) ? named : worklist.nextOpen() ?? rows[0].name);
}).catch(complain);
