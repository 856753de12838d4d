import type { Update } from "./events.js";

/** Collects a turn's answer: its last reply that is not blank, with any parts that it continues. */
export class AnswerText {
  text = "";
  #continues = false;

  add(reply: { text: string; unfinished: boolean }): void {
    if (!this.#continues && reply.text.trim()) this.text = "";
    this.text += reply.text;
    this.#continues = reply.unfinished;
  }
}

/**
 * Turns updates into text that can be printed as it comes.
 *
 * Deltas are only a preview: some may be missed, and a model call that is retried starts afresh.
 * The stored `agent.message` fills any gap, and text that was already given is not repeated.
 */
export class LiveText {
  /** What has been given of the current reply. */
  #given = "";
  /** The current attempt's deltas, up to the first gap. */
  #received = "";
  #nextIndex = 0;
  #separator = "";

  /** The text that this update adds, which may be empty. */
  add(update: Update): string {
    if (update.type === "delta" && update.kind === "text") {
      if (update.index === 0) this.#restart();
      if ((update.index ?? this.#nextIndex) !== this.#nextIndex) return "";
      this.#nextIndex++;
      const isCaughtUp = this.#given.length === this.#received.length;
      this.#received += update.text;
      return isCaughtUp ? this.#give(update.text) : this.#catchUp(this.#received);
    }
    if (update.type === "model.retrying" || update.type === "harness.restarted") this.#restart();
    if (update.type !== "agent.message") return "";

    // A stored reply may differ from its deltas in the space between its blocks.
    const isGiven = withoutSpace(update.text) === withoutSpace(this.#given);
    const rest = isGiven && !update.text.startsWith(this.#given) ? "" : this.#catchUp(update.text);
    if (this.#given && !update.unfinished) this.#separator = "\n\n";
    this.#given = "";
    this.#restart();
    return rest;
  }

  #restart(): void {
    this.#received = "";
    this.#nextIndex = 0;
  }

  #catchUp(reply: string): string {
    if (this.#given.startsWith(reply)) return "";
    if (!reply.startsWith(this.#given)) {
      // A retry says something else, and what was given cannot be taken back.
      this.#given = "";
      this.#separator = "\n\n";
    }
    return this.#give(reply.slice(this.#given.length));
  }

  #give(text: string): string {
    if (!text) return "";
    const separator = this.#separator;
    this.#separator = "";
    this.#given += text;
    return separator + text;
  }
}

function withoutSpace(text: string): string {
  return text.replace(/\s/g, "");
}
