// Numbers, as people read them.

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (ms < 1) return ms > 0 ? "<1 ms" : "0 s";
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 9950) return `${Number((ms / 1000).toFixed(1))} s`;
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return pair(seconds, 60, "min", "s");
  const minutes = Math.round(seconds / 60);
  return minutes < 1440
    ? pair(minutes, 60, "h", "min")
    : pair(Math.round(minutes / 60), 24, "d", "h");
}

/**
 * @param {number} amount In the small unit.
 * @param {number} ratio
 * @param {string} large
 * @param {string} small
 */
function pair(amount, ratio, large, small) {
  const rest = amount % ratio;
  return `${Math.floor(amount / ratio)} ${large}${rest ? ` ${rest} ${small}` : ""}`;
}

/** @param {number} ms How long ago. */
export function age(ms) {
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}

/** @param {number | null} usd Null if the model's prices are unknown. */
export function cost(usd) {
  if (usd === null) return "unpriced";
  if (usd > 0 && usd < 0.001) return "<$0.001";
  return `$${usd.toFixed(usd > 0 && usd < 1 ? 3 : 2)}`;
}

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} amount */
export function count(amount) {
  return COMPACT.format(amount);
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function plural(amount, noun) {
  return `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const amount = bytes / 1024 ** power;
  return `${amount.toFixed(power && amount < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * Rounding never turns "almost" into "all" or "none".
 * @param {number} share From 0 to 1.
 */
export function percent(share) {
  const isExtreme = share <= 0 || share >= 1;
  return `${isExtreme ? Number(share >= 1) * 100 : Math.min(99, Math.max(1, Math.round(share * 100)))}%`;
}
