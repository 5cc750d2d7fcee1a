// Sends a reader's actions on one result in order, each for the revision that the one before it left.

/**
 * What the server sends of a result. The queue reads only these parts of it.
 * @typedef {object} CaseScreen
 * @property {{name: string}} row
 * @property {number} revision The number of changes that the result's reading has had.
 * @property {string} stamp A hash of the numbers that are shown.
 */

/** @typedef {{kind: string, frame?: number}} Edit An action of the server's, with whatever else its kind needs. */
/** @typedef {"/edits" | "/verdict" | "/confirmation"} Route */

/**
 * How a queue reaches the server and the page.
 * @typedef {object} Listeners
 * @property {(route: Route, body: object) => Promise<CaseScreen>} post Sends one request, and throws if it is refused.
 * @property {(route: Route, screen: CaseScreen) => void} onSaved Gets each answer.
 * @property {(error: unknown) => void} onRefused Gets the refusal that has ended the queue.
 */

const HOLD_MS = 500;

/**
 * The actions on one result, from the revision that the reader was shown.
 *
 * A drag or a dialog keeps the queue on which it began, so it can reach no other result and no revision that somebody
 * else made. A verdict, a confirmation or a refusal ends the queue, which then ignores every further action.
 */
export class CaseQueue {
  #screen;
  #listeners;
  #isOpen = true;
  #isRefused = false;
  #unansweredCount = 0;
  #lastRequest = Promise.resolve();
  /** @type {{edit: Edit, timer: number} | null} */
  #held = null;

  /**
   * @param {CaseScreen} screen The result as the reader sees it.
   * @param {Listeners} listeners
   */
  constructor(screen, listeners) {
    this.#screen = screen;
    this.#listeners = listeners;
  }

  /** Whether it still takes actions. */
  get isOpen() {
    return this.#isOpen;
  }

  /** Whether any action is not yet saved. */
  get isBusy() {
    return !this.#isRefused && (this.#unansweredCount > 0 || this.#held !== null);
  }

  /**
   * Sends an edit after all that came before it.
   * @param {Edit} edit
   */
  edit(edit) {
    this.#add("/edits", screen => ({revision: screen.revision, action: edit}));
  }

  /**
   * Sends an edit once the reader pauses or does anything else. Until then, one of the same frame replaces it.
   * @param {Edit} edit
   */
  editSoon(edit) {
    if (this.#held?.edit.frame !== edit.frame) this.flush();
    clearTimeout(this.#held?.timer);
    this.#held = {edit, timer: setTimeout(() => this.flush(), HOLD_MS)};
  }

  /**
   * Signs, rejects or reopens the result as the edits before this leave it, and ends the queue.
   * @param {"signed" | "rejected" | "open"} state
   * @param {string} comment
   */
  judge(state, comment) {
    this.#add("/verdict", screen => ({revision: screen.revision, stamp: screen.stamp, state, comment}));
    this.#isOpen = false;
  }

  /**
   * Confirms an exam's clip with these cells of its row. That analyses it anew, and so ends the queue.
   * @param {object} cells
   */
  confirm(cells) {
    this.#add("/confirmation", () => cells);
    this.#isOpen = false;
  }

  /**
   * Sends an edit that is held back.
   * @returns {Promise<void>} It resolves when every action so far is saved, refused or cancelled.
   */
  flush() {
    const held = this.#held;
    if (held) {
      clearTimeout(held.timer);
      this.#held = null;
      this.edit(held.edit);
    }
    return this.#lastRequest;
  }

  /**
   * @param {Route} route
   * @param {(screen: CaseScreen) => object} bodyFor Is called only when its turn comes, with the answer before it.
   */
  #add(route, bodyFor) {
    if (!this.#isOpen) return;
    const earlierRequests = this.flush();
    this.#unansweredCount += 1;
    // An error in a listener is reported, and does not block the requests behind it.
    this.#lastRequest = earlierRequests.then(() => this.#send(route, bodyFor(this.#screen))).catch(reportError);
  }

  /**
   * @param {Route} route
   * @param {object} body
   */
  async #send(route, body) {
    if (this.#isRefused) return;
    try {
      this.#screen = await this.#listeners.post(route, body);
    } catch (error) {
      this.#isRefused = true;
      this.#isOpen = false;
      this.#listeners.onRefused(error);
      return;
    }
    this.#unansweredCount -= 1;
    this.#listeners.onSaved(route, this.#screen);
  }
}
