// Plays a clip with its contours. The report and the review app share it, and it measures nothing.
"use strict";

const RIGHT_HINGE = 38, LANDMARK_COUNT = 76;
const ENDOCARDIUM = Array.from({length: RIGHT_HINGE + 1}, (_, index) => index);
const EPICARDIUM = ENDOCARDIUM.map(index => (LANDMARK_COUNT - index) % LANDMARK_COUNT);
const COLOURS = {endocardium: "#ffb000", epicardium: "#35c4ff", atrium: "#c58cff"};
const UNTIMED_FRAME_MS = 60, LONGEST_FRAME_MS = 1000, FRAMES_AHEAD = 12;

class Viewer {
  /** `root` holds the markup of the template `viewer`, and any links to frames. */
  constructor(root) {
    this.root = root;
    this.canvas = root.querySelector("canvas");
    this.context = this.canvas.getContext("2d");
    this.frame = 0;
    this.timer = null;
    this.pictures = null;
    this.data = {count: 1, contours: {}, segments: []};
    this.zoom = 1;
    this.pan = [0, 0];
    this.sharp = null;  // a finer picture of one frame
    this.endDrag = null;
    this.onDraw = this.onShow = this.onLetGo = () => {};
    this.claimsPointer = () => false;
    this.listen();
  }

  control(name) { return this.root.querySelector(`[data-control=${name}]`); }

  listen() {
    this.control("play").onclick = () => this.play(this.timer === null);
    this.control("previous").onclick = () => this.step(-1);
    this.control("next").onclick = () => this.step(1);
    this.control("frame").oninput = event => this.goTo(event.target.valueAsNumber);
    this.control("fit").onclick = () => this.zoomBy(0);
    for (const name of ["contours", "segments", "tracks", "uncertainty", "brightness"]) this.control(name).oninput = () => this.draw();
    this.root.addEventListener("click", event => {
      const link = event.target.closest("[data-frame]");
      if (link) this.goTo(Number(link.dataset.frame));
      else if (event.target.closest(".timeline svg")) this.goTo(this.frameUnder(event));
    });
    this.canvas.addEventListener("wheel", event => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / 500), this.pointer(event));
    });
    this.canvas.onpointerdown = event => {
      this.canvas.setPointerCapture(event.pointerId);
      if (this.claimsPointer(event)) return;
      const from = this.pointer(event), pan = this.pan;
      this.whileDragging(moved => {
        this.pan = this.pointer(moved).map((value, axis) => pan[axis] + value - from[axis]);
        this.draw();
      });
    };
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  /** Calls `move` until the pointer is let go, and then `end`. `letGo` ends the drag at once. */
  whileDragging(move, end = () => {}) {
    const listeners = new AbortController(), options = {signal: listeners.signal};
    this.letGo();
    this.endDrag = () => { listeners.abort(); end(); };
    window.addEventListener("pointermove", move, options);
    for (const kind of ["pointerup", "pointercancel"]) window.addEventListener(kind, () => this.letGo(), options);
  }

  letGo() {
    const {endDrag} = this;
    if (!endDrag) return;
    this.endDrag = null;
    endDrag();
    this.onLetGo();
  }

  get isDragging() { return this.endDrag !== null; }

  /** What each key does. */
  keys() {
    const toggle = name => () => this.control(name).click();
    const brighten = steps => () => { this.control("brightness").stepUp(steps); this.draw(); };
    return {
      " ": toggle("play"), ArrowLeft: () => this.step(-1), ArrowRight: () => this.step(1),
      Home: () => this.goTo(0), End: () => this.goTo(this.data.count - 1),
      d: () => this.nextMark("ed"), s: () => this.nextMark("es"), f: () => this.nextMark("flash"),
      "+": () => this.zoomBy(1.25), "=": () => this.zoomBy(1.25), "-": () => this.zoomBy(0.8), 0: toggle("fit"),
      "]": brighten(2), "[": brighten(-2), c: toggle("contours"), g: toggle("segments"), u: toggle("uncertainty"),
      t: toggle("tracks"),
    };
  }

  setPictures(pictures) {
    this.pictures = pictures;
    this.pictured = Object.keys(pictures?.frames ?? {}).map(Number).sort((a, b) => a - b);
    this.images = new Map();
    this.sharp = null;
  }

  setData(data) {
    this.data = data;
    this.control("frame").max = data.count - 1;
    this.root.classList.toggle("still", data.count < 2);
    this.show(Math.min(this.frame, data.count - 1));
  }

  nearestPictured(frame) {
    return this.pictured.reduce((best, own) => Math.abs(own - frame) < Math.abs(best - frame) ? own : best, this.pictured[0] ?? 0);
  }

  image(frame) {
    if (this.sharp?.frame === frame) return this.sharp.image;
    if (!this.images.has(frame) && frame in this.pictures.frames) {
      const onload = () => { if (frame === this.frame) this.draw(); };
      this.images.set(frame, Object.assign(new Image(), {onload, src: this.pictures.frames[frame]}));
    }
    return this.images.get(frame);
  }

  show(frame) {
    // A report holds only some frames of a long clip, and shows no contour on another frame's picture.
    this.frame = frame in this.data.contours || !this.pictures ? frame : this.nearestPictured(frame);
    const time = this.data.times?.[this.frame];
    this.control("frame").value = this.frame;
    this.control("position").value = `frame ${this.frame}` + (time == null ? "" : `, ${time.toFixed(2)} s`);
    this.root.querySelector(".timeline .cursor")?.setAttribute("transform", `translate(${this.data.xs[this.frame]} 0)`);
    this.markOnCurves();
    this.draw();
    this.onShow();
  }

  /** Moves the cursor of the segments' curves, and hides it outside their beat. */
  markOnCurves() {
    const chart = this.root.querySelector("#wall-curves");
    if (!chart) return;
    const x = JSON.parse(chart.dataset.xs)[this.frame], cursor = chart.querySelector(".cursor");
    cursor.setAttribute("visibility", x === undefined ? "hidden" : "visible");
    cursor.setAttribute("transform", `translate(${x ?? 0} 0)`);
  }

  goTo(frame) {
    this.frame = frame;
    this.play(false);
  }

  step(by) {
    const known = Object.keys(this.data.contours).length ? Object.keys(this.data.contours).map(Number) : this.pictured;
    if (known.length) this.goTo(known.at((known.indexOf(this.frame) + by) % known.length));
  }

  marks(phase) {
    const found = this.root.querySelectorAll(`.timeline [data-phase=${phase}]`);
    return Array.from(found, mark => Number(mark.dataset.frame)).sort((a, b) => a - b);
  }

  nextMark(phase) {
    const frames = this.marks(phase);
    if (frames.length) this.goTo(frames.find(frame => frame > this.frame) ?? frames[0]);
  }

  frameUnder(event) {
    const toChart = this.root.querySelector(".timeline svg").getScreenCTM().inverse();
    const x = new DOMPoint(event.clientX, event.clientY).matrixTransform(toChart).x, xs = this.data.xs;
    return xs.reduce((best, own, frame) => Math.abs(own - x) < Math.abs(xs[best] - x) ? frame : best, 0);
  }

  play(playing) {
    clearTimeout(this.timer);
    this.timer = null;
    if (playing && this.pictured?.length > 1) this.advance(performance.now());
    else this.show(this.frame);
    this.control("play").textContent = this.timer === null ? "Play" : "Pause";
  }

  advance(shownAt) {
    const place = Math.max(this.pictured.findIndex(frame => frame > this.frame), 0), next = this.pictured[place];
    for (const frame of this.pictured.slice(place, place + FRAMES_AHEAD)) this.image(frame);
    const times = this.data.times;
    const wait = times && place ? Math.min(1000 * (times[next] - times[this.frame]), LONGEST_FRAME_MS) : UNTIMED_FRAME_MS;
    const due = Math.max(shownAt + wait, performance.now());
    this.timer = setTimeout(() => { this.show(next); this.advance(due); }, due - performance.now());
  }

  pointer(event) {
    const box = this.canvas.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  /** Zooms about a place on the screen, by default its middle. A factor of 0 shows the whole picture again. */
  zoomBy(factor, at) {
    const middle = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2], before = this.zoom;
    this.zoom = Math.min(Math.max(before * factor, 1), 12);
    const kept = (at ?? middle).map((value, axis) => value - middle[axis]);
    this.pan = this.pan.map((value, axis) => this.zoom === 1 ? 0 : kept[axis] + (value - kept[axis]) * this.zoom / before);
    this.draw();
  }

  /** The screen's pixels for one of the picture's, and where the picture's corner lies. */
  placement() {
    const room = [this.canvas.clientWidth, this.canvas.clientHeight], size = this.pictures.size;
    const factor = this.zoom * Math.min(room[0] / size[0], room[1] / size[1]);
    return {factor, corner: room.map((side, axis) => (side - factor * size[axis]) / 2 + this.pan[axis])};
  }

  toScreen(points) {
    const {factor, corner} = this.placement(), {scale, shift} = this.pictures;
    return points.map(point => point.map((value, axis) => corner[axis] + factor * ((value - shift[axis]) / scale[axis] + 0.5)));
  }

  toFile(place) {
    const {factor, corner} = this.placement(), {scale, shift} = this.pictures;
    return place.map((value, axis) => ((value - corner[axis]) / factor - 0.5) * scale[axis] + shift[axis]);
  }

  draw() {
    const {canvas, context} = this, image = this.pictures && this.image(this.frame);
    if (image && !image.complete) return;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    if (!image) return;
    const {factor, corner} = this.placement(), brightness = 2 ** this.control("brightness").valueAsNumber;
    // Adding the picture to itself brightens it in every browser, which a canvas filter does not.
    context.globalCompositeOperation = "lighter";
    for (let left = brightness; left > 0; left -= 1) {
      context.globalAlpha = Math.min(left, 1);
      context.drawImage(image, ...corner, ...this.pictures.size.map(side => factor * side));
    }
    Object.assign(context, {globalAlpha: 1, globalCompositeOperation: "source-over", lineJoin: "round"});
    if (this.control("contours").checked) this.drawContours();
    if (this.control("tracks").checked) this.drawTracks();
    this.onDraw();
    canvas.dataset.drawn = this.frame;
  }

  drawContours() {
    for (const line of this.pictures.lines?.[this.frame] ?? []) this.line(this.toScreen(line), COLOURS.endocardium);
    const contour = this.data.contours[this.frame], atrium = this.data.atria?.[this.frame];
    if (!contour) return;
    const points = this.toScreen(contour.points), perPixel = this.placement().factor / this.pictures.scale[0];
    if (atrium) this.line(this.toScreen([...atrium, atrium[0]]), COLOURS.atrium, 1);
    if (this.control("segments").checked) this.drawSegments(points);
    for (const [line, colour] of [[EPICARDIUM, COLOURS.epicardium], [ENDOCARDIUM, COLOURS.endocardium]]) {
      const own = line.map(index => points[index]);
      if (this.control("uncertainty").checked) this.band(own, line.map(index => contour.radii[index] * perPixel), colour);
      this.line(own, colour);
    }
    const beyond = (index, inner, reach) => points[index].map((value, axis) => value + reach[axis] * Math.sign(value - points[inner][axis]));
    this.text("apex", beyond(57, 0, [0, 12]));
    this.data.sides.forEach((name, side) => this.text(name, side ? beyond(43, 71, [52, 0]) : beyond(71, 43, [52, 0])));
    const quality = this.data.quality?.[this.frame];
    if (quality != null) this.text(this.data.traced?.[this.frame] ? "traced" : `quality ${quality.toFixed(2)}`, [10, 16], "left");
  }

  drawTracks() {
    for (const [x, y, confidence] of this.data.tracks?.[this.frame] ?? []) {
      this.context.beginPath();
      this.context.arc(...this.toScreen([[x, y]])[0], 2, 0, 2 * Math.PI);
      Object.assign(this.context, {fillStyle: `hsl(${120 * confidence} 100% 55%)`}).fill();
    }
  }

  drawSegments(points) {
    this.data.segments.forEach(({number, start, middle}, place) => {
      if (place) this.line(start.map(index => points[index]), "#ffffffb0", 1);
      if (number) this.text(number, [0, 1].map(axis => (points[middle[0]][axis] + points[middle[1]][axis]) / 2));
    });
  }

  trace(points) {
    this.context.beginPath();
    for (const point of points) this.context.lineTo(...point);
  }

  line(points, colour, width = 1.6) {
    this.trace(points);
    Object.assign(this.context, {strokeStyle: colour, lineWidth: width}).stroke();
  }

  band(points, radii, colour) {
    const side = sign => points.map(([x, y], index) => {
      const before = points[index - 1] ?? [x, y], after = points[index + 1] ?? [x, y];
      const angle = Math.atan2(after[1] - before[1], after[0] - before[0]);
      return [x - sign * radii[index] * Math.sin(angle), y + sign * radii[index] * Math.cos(angle)];
    });
    this.trace([...side(1), ...side(-1).reverse()]);
    Object.assign(this.context, {fillStyle: colour + "38"}).fill();
  }

  text(words, at, textAlign = "center") {
    const style = {font: "12px system-ui, sans-serif", textBaseline: "middle", fillStyle: "white", strokeStyle: "black", lineWidth: 3};
    Object.assign(this.context, style, {textAlign});
    this.context.strokeText(words, ...at);
    this.context.fillText(words, ...at);
  }
}

/** Runs the action that `keys()` has for each key, unless a person is typing. */
function listenToKeys(keys) {
  document.addEventListener("keydown", event => {
    const isTyping = event.target.matches("input:is([type=text], [type=search], [type=number]), select, textarea");
    if ((isTyping && event.key !== "Escape") || document.querySelector("dialog[open]")) return;
    const command = event.ctrlKey || event.metaKey ? "Ctrl+" : "";
    const action = keys()[command + (event.shiftKey && event.key.length > 1 ? "Shift+" : "") + event.key];
    if (!action) return;
    event.preventDefault();
    document.activeElement.blur();
    action(event);
  });
}
