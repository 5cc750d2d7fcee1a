// Dragging contours and marks, and picking points. It only says what the reader did; the server measures.
"use strict";

const HANDLES = [0, 5, 10, 15, 19, 23, 28, 33, 38, 43, 48, 53, 57, 61, 66, 71];
const HANDLE_SPACING = 5, HANDLE_RADIUS = 4.5, GRAB_RADIUS = 11;

/** Whether a closed outline crosses itself. The server checks again. */
function crossesItself(points) {
  const side = (a, b, c) => (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]);
  return points.some((b, first) => points.some((d, second) => {
    const a = points.at(first - 1), c = points.at(second - 1);
    return second > first + 1 && side(a, b, c) * side(a, b, d) < 0 && side(c, d, a) * side(c, d, b) < 0;
  }));
}

/** The outline with one handle moved. Its neighbours follow less and less, and the other border by `otherShare`. */
function bent(points, handle, move, otherShare) {
  const along = index => Math.min(index, LANDMARK_COUNT - index);
  const isHinge = index => index % RIGHT_HINGE === 0;
  return points.map((point, index) => {
    const distance = Math.abs(along(index) - along(handle)) / (1.6 * HANDLE_SPACING);
    const isOwnBorder = isHinge(handle) || index > RIGHT_HINGE === handle > RIGHT_HINGE;
    // A hinge stays where it is unless it is dragged itself.
    const freedom = isHinge(handle) ? 1 : Math.min(along(index) / 4, (RIGHT_HINGE - along(index)) / 4, 1);
    const share = distance < 1 ? Math.cos(Math.PI / 2 * distance) ** 2 * freedom * (isOwnBorder ? 1 : otherShare) : 0;
    return point.map((value, axis) => value + share * move[axis]);
  });
}

/** The same, with the other border pushed ahead where the two would meet; null if no valid outline is left. */
function validlyBent(points, handle, move, wholeWall) {
  const further = move.map(value => 1.25 * value);
  const share = (wholeWall ? [1] : [0, 0.2, 0.4, 0.6, 0.8, 1]).find(share =>
    !crossesItself(bent(points, handle, move, share)) && (share === 1 || !crossesItself(bent(points, handle, further, share))));
  return share === undefined ? null : bent(points, handle, move, share);
}

class Editor {
  /** `say` gets each hint. */
  constructor(viewer, say) {
    Object.assign(this, {viewer, say});
    this.queue = null;  // the `CaseQueue` of the result on the screen, while that may be edited
    this.chosen = null;  // the handle that the keys move
    this.picking = null;
    viewer.onDraw = () => this.draw();
    viewer.claimsPointer = event => this.isEnabled && (this.pickPoint(event) || this.grabHandle(event));
    viewer.canvas.addEventListener("pointermove", event => {
      viewer.canvas.style.cursor = this.picking ? "crosshair" : this.handleUnder(event) === undefined ? "" : "pointer";
    });
    viewer.root.querySelector(".timeline").addEventListener("pointerdown", event => this.grabMark(event));
  }

  get isEnabled() { return this.queue !== null; }

  contour() { return this.viewer.data.contours[this.viewer.frame]; }

  handlePlaces() {
    const isShown = this.isEnabled && this.contour() && this.viewer.pictures && this.viewer.control("contours").checked;
    return isShown && !this.picking ? this.viewer.toScreen(HANDLES.map(index => this.contour().points[index])) : [];
  }

  handleUnder(event) {
    const [x, y] = this.viewer.pointer(event), distances = this.handlePlaces().map(at => Math.hypot(at[0] - x, at[1] - y));
    const nearest = Math.min(...distances);
    return nearest <= GRAB_RADIUS ? HANDLES[distances.indexOf(nearest)] : undefined;
  }

  grabHandle(event) {
    const {viewer, queue} = this, handle = this.handleUnder(event);
    if (handle === undefined) return false;
    viewer.play(false);
    const frame = viewer.frame, start = this.contour().points, from = viewer.toFile(viewer.pointer(event));
    let points = start;
    this.chosen = handle;
    viewer.whileDragging(moved => {
      const move = viewer.toFile(viewer.pointer(moved)).map((value, axis) => value - from[axis]);
      const whole = moved.altKey && start.map(point => point.map((value, axis) => value + move[axis]));
      points = whole || validlyBent(start, handle, move, moved.shiftKey) || points;
      viewer.data.contours[frame].points = points;
      viewer.draw();
    }, () => { if (points !== start) queue.edit({kind: "trace", frame, points}); });
    return true;
  }

  grabMark(event) {
    const {viewer, queue} = this, mark = event.target.closest("[data-phase]");
    if (!mark || !this.isEnabled) return;
    const start = Number(mark.dataset.frame), others = viewer.marks(mark.dataset.phase);
    // A mark stays in its own beat, since the server moves the nearest one.
    const isOwn = frame => others.every(other => other === start || Math.abs(other - frame) > Math.abs(start - frame));
    let frame = start;
    viewer.whileDragging(moved => {
      if (isOwn(viewer.frameUnder(moved))) frame = viewer.frameUnder(moved);
      mark.setAttribute("transform", `translate(${viewer.data.xs[frame] - viewer.data.xs[start]} 0)`);
      mark.dataset.frame = frame;
      viewer.goTo(frame);
    }, () => { if (frame !== start) queue.edit({kind: "mark", phase: mark.dataset.phase, frame}); });
  }

  chooseHandle(by) {
    this.chosen = HANDLES.at((HANDLES.indexOf(this.chosen) + by) % HANDLES.length);
    this.viewer.play(false);
  }

  nudge(move) {
    if (!this.isEnabled || this.chosen === null || !this.contour()) return;
    const frame = this.viewer.frame, points = validlyBent(this.contour().points, this.chosen, move, false);
    if (!points) return;
    this.contour().points = points;
    this.viewer.play(false);
    this.queue.editSoon({kind: "trace", frame, points});
  }

  /** Asks for one click for each of `prompts`, and hands `done` the points and the queue on which this began. */
  pick(prompts, done) {
    this.picking = {prompts, done, points: [], queue: this.queue};
    this.viewer.play(false);
    this.say(prompts[0]);
  }

  /** Ends what is under way: a drag counts as far as it has come, and points that were being picked are forgotten. */
  finish() {
    this.stopPicking();
    this.viewer.letGo();
  }

  stopPicking() {
    if (this.picking) this.say("");
    this.picking = this.chosen = null;
    this.viewer.draw();
  }

  pickPoint(event) {
    if (!this.picking || !this.viewer.pictures) return false;
    const {prompts, done, points, queue} = this.picking;
    points.push(this.viewer.toFile(this.viewer.pointer(event)));
    this.viewer.draw();
    if (points.length < prompts.length) this.say(prompts[points.length]);
    else this.viewer.whileDragging(() => {}, () => {
      if (!this.picking) return;  // it was cancelled during the last click
      this.stopPicking();
      done(points, queue);
    });
    return true;
  }

  draw() {
    const {viewer} = this, {context} = viewer, picked = viewer.toScreen(this.picking?.points ?? []);
    const dot = (place, fillStyle, radius) => {
      context.beginPath();
      context.arc(...place, radius, 0, 2 * Math.PI);
      Object.assign(context, {fillStyle, strokeStyle: "black", lineWidth: 1}).fill();
      context.stroke();
    };
    viewer.line(picked, "white", 1);
    for (const place of picked) dot(place, "white", 3);
    if (viewer.timer !== null) return;
    this.handlePlaces().forEach((place, index) => {
      const colour = HANDLES[index] > RIGHT_HINGE ? COLOURS.epicardium : COLOURS.endocardium;
      dot(place, HANDLES[index] === this.chosen ? "white" : colour, HANDLE_RADIUS);
    });
  }
}
