// The review app's page: it opens results, sends the reader's actions in order, and shows what comes back.
"use strict";

const TOKEN = new URLSearchParams(location.search).get("token");
const LOAD_DELAY_MS = 250;  // a result that is only passed through is not loaded
const SHARP_DELAY_MS = 80;
const HINT = "Pause, and drag a handle to correct the contour. With Shift the whole wall moves, and with Alt the whole outline.";
const byId = id => document.getElementById(id);
const address = path => `${path}?token=${encodeURIComponent(TOKEN)}`;
const casePath = (name, part = "") => `/cases/${encodeURIComponent(name)}${part}`;

async function request(path, body) {
  const options = body && {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)};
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

function complain(error) {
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
  }

  async open(name) {
    Object.assign(this, {name, screen: null, isLoaded: false});
    this.viewer.play(false);
    this.viewer.setPictures(null);
    this.viewer.frame = 0;
    this.viewer.zoomBy(0);
    this.heading.replaceChildren(element("h1", "", name));
    for (const part of [".timeline", ".numbers"]) this.root.querySelector(part).replaceChildren();
    const [screen, pictures] = await Promise.all([request(casePath(name)), request(casePath(name, "/pictures"))]);
    if (this.name !== name) return;
    this.viewer.setPictures(pictures);
    this.show(screen);
    this.viewer.play(true);
  }

  /** Has the server read the input. A result without a report gets its pictures only now. */
  async load() {
    const name = this.name, screen = await request(casePath(name, "/load"), {});
    if (this.name === name && !this.viewer.pictures) {
      const pictures = await request(casePath(name, "/pictures"));
      if (this.name !== name) return null;
      this.viewer.setPictures(pictures);
      this.show(screen);
      this.viewer.play(true);
    }
    if (this.name !== name) return null;
    this.isLoaded = true;
    return screen;
  }

  show(screen) {
    this.screen = screen;
    this.heading.innerHTML = screen.heading;  // the server's templates have escaped all text
    for (const part of ["timeline", "numbers"]) this.root.querySelector(`.${part}`).innerHTML = screen[part];
    this.viewer.setData(structuredClone(screen.viewer));
  }
}

const main = new Pane(byId("main"), byId("heading")), other = new Pane(byId("other"), byId("other").querySelector(".heading"));
const worklist = new Worklist(openCase), editor = new Editor(main.viewer, send, say);
const revisions = new Map();  // the last that this tab has seen of each result
let queue = Promise.resolve(), waiting = 0, sharpTimer = null;

function present(screen) {
  main.show(screen);
  revisions.set(screen.row.name, screen.revision);
  worklist.update(screen.row);
  const isOpen = screen.row.reading === "open";
  editor.isEnabled = isOpen && screen.is_plane;
  byId("tools").disabled = !editor.isEnabled;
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
  byId("confirm-range").hidden = !isFlash;
  byId("confirm-view").value = screen.display.view ?? row?.view ?? "";
  byId("confirm-stage").value = row?.stage ?? (isFlash ? "" : "rest");
  main.viewer.draw();
}

async function openCase(name) {
  if (!name) return;
  history.replaceState(null, "", `#${encodeURIComponent(name)}`);
  worklist.select(name);
  editor.stopPicking();
  editor.isEnabled = false;
  byId("locate").hidden = byId("confirm").hidden = byId("tools").disabled = true;
  byId("print").href = address(casePath(name, "/report"));
  const choices = worklist.companions(name).map(row => new Option([row.name, row.stage, row.view].filter(Boolean).join(" · "), row.name));
  byId("compare").replaceChildren(new Option("Compare…", ""), ...choices);
  compare("");
  say("");
  try {
    await queue;
    await main.open(name);
    if (main.name !== name) return;
    present(main.screen);
    if (!main.screen.is_plane) return say("A 3D result can be signed or rejected.");
    await new Promise(resolve => setTimeout(resolve, LOAD_DELAY_MS));
    if (main.name === name) await loadInput();
  } catch (error) {
    if (main.name === name) complain(error);
  }
}

async function loadInput() {
  if (!editor.picking) say("Reading the input…");
  const loaded = await main.load();
  if (!loaded) return;
  const hint = main.screen.row.status === "failed" ? "If this is an apical view, set its view or display, or draw the ventricle." : HINT;
  if (byId("message").textContent === "Reading the input…") say(loaded.notice ?? (editor.isEnabled ? hint : ""), Boolean(loaded.notice));
  document.body.dataset.loaded = main.name;
  sharpen();
}

async function compare(name) {
  byId("other").hidden = !name;
  byId("panes").classList.toggle("two", Boolean(name));
  other.viewer.play(false);
  other.name = name;
  if (name) await other.open(name).then(() => other.screen?.has_pictures === false && other.load()).catch(error => say(error.message, true));
}

/** Sends one request after another, each for the revision that the one before it left. */
function enqueue(part, body, then = () => {}) {
  const name = main.name;
  waiting += 1;
  document.body.classList.add("busy");
  queue = queue.then(async () => {
    try {
      const screen = await request(casePath(name, part), {revision: revisions.get(name), ...body});
      revisions.set(name, screen.revision);
      worklist.update(screen.row);
      // A later drag is already on the screen, and must not jump back.
      if (main.name === name && waiting === 1 && !editor.isDragging) present(screen);
      if (worklist.current === name) say("Saved.");
      setTimeout(then);
    } catch (error) {
      const screen = await request(casePath(name)).catch(() => main.screen);
      if (main.name === name && screen) present(screen);
      complain(error);
    }
    document.body.classList.toggle("busy", --waiting > 0);
  });
}

function send(action) {
  if (editor.isEnabled) enqueue("/edits", {action});
}

async function judge(state) {
  await queue;  // so that the numbers on the screen are the ones that are signed
  if (!main.screen) return;
  const comment = state === "rejected" ? await ask("why") : "";
  if (comment !== null) enqueue("/verdict", {state, comment, stamp: main.screen.stamp}, () => state === "open" || openCase(worklist.nextOpen()));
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
    points => send({kind: "draw", frame: main.viewer.frame, points})),
  scale: () => editor.pick(["Click one end of a known length.", "Click its other end."], async points => {
    const length = await ask("length");
    if (length) send({kind: "scale", points, length_mm: Number(length)});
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
  request(casePath(main.name, "/input"), {path: byId("path").value}).then(() => openCase(main.name), complain);
};
byId("confirm").onsubmit = async event => {
  event.preventDefault();
  const name = main.name, range = byId("confirm-range").querySelector("input").valueAsNumber;
  const cells = {view: byId("confirm-view").value, stage: byId("confirm-stage").value.trim(), dynamic_range_db: range || null};
  say("Analysing it as confirmed…");
  await queue;
  request(casePath(name, "/confirmation"), cells).then(() => {
    worklist.update({name, view: cells.view, stage: cells.stage});
    if (main.name === name) openCase(name);
  }, complain);
};
main.root.addEventListener("change", ({target: {dataset}}) => {
  if (dataset.beat) send({kind: "drop beat", frame: Number(dataset.beat)});
  if (dataset.segment) send({kind: "drop segment", segment: Number(dataset.segment)});
});
main.viewer.onShow = sharpen;
window.onbeforeunload = event => { if (waiting) event.preventDefault(); };

listenToKeys(() => {
  const press = id => () => { if (!byId(id).hidden) byId(id).click(); };
  const keys = {
    ...main.viewer.keys(),
    j: () => openCase(worklist.neighbour(1)), k: () => openCase(worklist.neighbour(-1)), "/": () => byId("search").focus(),
    D: press("mark-ed"), S: press("mark-es"), F: press("mark-flash"), x: press("drop-beat"), Delete: press("untrace"),
    "Ctrl+z": press("undo"), "Ctrl+Z": press("redo"), "Ctrl+y": press("redo"), n: press("draw"), l: press("scale"),
    m: press("mirrored"), i: press("apex-down"), w: () => byId("view").focus(), v: () => byId("compare").focus(),
    a: press("sign"), r: press("reject"), o: press("reopen"), p: press("print"), "Ctrl+p": press("print"), "?": press("keys"),
    h: () => editor.chooseHandle(1), H: () => editor.chooseHandle(-1), Escape: () => editor.stopPicking(),
  };
  if (!byId("confirm").hidden && document.activeElement === document.body) keys.Enter = () => byId("confirm").requestSubmit();
  const moves = {Left: [-1, 0], Right: [1, 0], Up: [0, -1], Down: [0, 1]};
  for (const [name, move] of Object.entries(moves)) keys[`Shift+Arrow${name}`] = () => editor.nudge(move);
  main.root.querySelectorAll("[data-segment]").forEach((box, place) => { keys[place + 1] = () => box.click(); });
  // Side by side, both clips play, and go to their ED or ES, together.
  for (const key of other.name ? [" ", "d", "s", "f"] : []) keys[key] = () => [main, other].forEach(pane => pane.viewer.keys()[key]());
  return keys;
});

request("/worklist").then(rows => {
  worklist.rows = rows;
  worklist.draw();
  const named = decodeURIComponent(location.hash.slice(1));
  return openCase(rows.some(row => row.name === named) ? named : worklist.nextOpen() ?? rows[0].name);
}).catch(complain);
