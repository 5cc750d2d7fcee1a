// The list of results, with its filters and the reader's progress.
"use strict";

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), {className});
  made.append(...children);
  return made;
}

class Worklist {
  /** `open` gets the name of a result that is clicked. */
  constructor(open) {
    this.rows = [];
    this.current = null;
    this.list = document.getElementById("worklist");
    this.filters = ["search", "status", "state"].map(id => document.getElementById(id));
    for (const filter of this.filters) filter.oninput = () => this.draw();
    this.list.onclick = event => { if (event.target.closest("li")) open(event.target.closest("li").dataset.name); };
  }

  shown() {
    const [text, status, state] = this.filters.map(filter => filter.value.toLowerCase());
    return this.rows.filter(row => (!status || row.status === status)
      && (!state || row.reading === state || (state === "edited" && row.edits))
      && [row.name, row.source, row.subject, row.visit, row.stage, row.view, row.reasons].join(" ").toLowerCase().includes(text));
  }

  item(row) {
    const badge = word => element("span", `status ${word}`, word);
    const badges = [row.status, row.edits && "edited", row.reading !== "open" && row.reading].filter(Boolean).map(badge);
    const whose = row.subject ? [row.subject, row.visit, row.stage, row.view].filter(Boolean).join(" · ") : row.source;
    const figure = element("span", "note", row.ef_percent == null ? "" : `EF ${Math.round(row.ef_percent)}%`);
    const item = element("li", "", element("div", "", row.name), element("div", "note", whose), element("div", "", ...badges, figure));
    item.dataset.name = row.name;
    return Object.assign(item, {title: row.reasons, ariaCurrent: String(row.name === this.current)});
  }

  draw() {
    this.list.replaceChildren(...this.shown().map(row => this.item(row)));
    this.drawProgress();
  }

  drawProgress() {
    const done = this.rows.filter(row => row.reading !== "open").length;
    Object.assign(document.querySelector("aside progress"), {max: this.rows.length, value: done});
    document.getElementById("progress").textContent = `${done} of ${this.rows.length} read`;
  }

  /** Takes in what has changed about one result. Its place stays, so that the list does not move under the reader. */
  update(changes) {
    const row = this.rows.find(own => own.name === changes.name), item = [...this.list.children].find(own => own.dataset.name === changes.name);
    if (row) item?.replaceWith(this.item(Object.assign(row, changes)));
    if (row) Object.assign(row, changes);
    this.drawProgress();
  }

  select(name) {
    this.current = name;
    for (const item of this.list.children) item.ariaCurrent = String(item.dataset.name === name);
    this.list.querySelector("[aria-current=true]")?.scrollIntoView({block: "nearest"});
  }

  neighbour(by) {
    const names = [...this.list.children].map(item => item.dataset.name);
    return names[names.indexOf(this.current) + by];
  }

  nextOpen() {
    const rows = this.shown().filter(row => row.reading === "open"), place = name => this.rows.findIndex(row => row.name === name);
    return (rows.find(row => place(row.name) > place(this.current)) ?? rows[0])?.name;
  }

  /** The results that one may be compared with: those of the same subject or folder first. */
  companions(name) {
    const group = row => row.subject ?? row.source.split("/").slice(0, -1).join("/"), own = group(this.rows.find(row => row.name === name));
    return this.rows.filter(row => row.name !== name).sort((a, b) => (group(b) === own) - (group(a) === own));
  }
}
