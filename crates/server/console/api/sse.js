// Server-sent events. `EventSource` cannot send a bearer token.

/** Returns a function that takes a stream's text in pieces, and gives the JSON of each whole event. */
export function sseParser() {
  let unfinished = "";
  return (/** @type {string} */ piece) => {
    const lines = piece.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    // The API puts each event on one line.
    return lines
      .filter((line) => line.startsWith("data:"))
      .map((line) => JSON.parse(line.slice(5)));
  };
}
