// Conversions between this package's values and what goes over HTTP.

import { invalidInput } from "./errors.js";
import { NESTED_FIELDS } from "./generated/tables.js";

export type Query = Record<string, string | number | boolean | null | undefined>;

/** JSON with the API's snake_case names. */
export function encodeJson(value: unknown): string {
  return JSON.stringify(renameFields(value, snakeCase), encodeValue);
}

/** JSON, with the API's names in camelCase. */
export function decodeJson<T>(text: string): T {
  return renameFields(JSON.parse(text), camelCase) as T;
}

/** Descends only into the API's own objects, so the keys of `env`, `input` and the like stay. */
function renameFields(value: unknown, rename: (name: string) => string): unknown {
  if (Array.isArray(value)) return value.map((item) => renameFields(item, rename));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(
    Object.entries(value).map(([name, inner]) => [
      rename(name),
      NESTED_FIELDS.has(camelCase(name)) ? renameFields(inner, rename) : inner,
    ]),
  );
}

function encodeValue(name: string, value: unknown): unknown {
  // A string that was cut within an emoji is not valid Unicode, which the server would refuse.
  if (typeof value === "string") return value.toWellFormed();
  // JSON would turn such a number into null, which lifts a limit.
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw invalidInput(`\`${camelCase(name)}\` is ${value}; give a finite number`);
  }
  return value;
}

/** With its `?`, or empty. A name such as `metadata.KEY` ends in the user's key, and stays. */
export function encodeQuery(query: Query = {}): string {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value != null) parameters.set(name.includes(".") ? name : snakeCase(name), String(value));
  }
  const text = parameters.toString();
  return text && `?${text}`;
}

/** A template tag for URL paths, in which each value is exactly one segment. */
export function route(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  const segments = values.map((value) => {
    // URLs resolve dots even when they are escaped, which would lead to another route.
    if (value == null || ["", ".", ".."].includes(String(value))) {
      throw invalidInput(`${JSON.stringify(value)} is not an id or a name`);
    }
    return encodeURIComponent(value);
  });
  return String.raw(parts, ...segments);
}

export function toBase64(bytes: Uint8Array): string {
  let binary = "";
  for (let start = 0; start < bytes.length; start += 0x8000) {
    binary += String.fromCharCode(...bytes.subarray(start, start + 0x8000));
  }
  return btoa(binary);
}

export function fromBase64(text: string): Uint8Array {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  // `Uint8Array.from` takes many times as long, which shows with a command's large output.
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

/** Pages on plain HTTP have no `crypto.randomUUID`. */
export function randomId(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function camelCase(name: string): string {
  return name.replace(/_([a-z])/g, (_, letter: string) => letter.toUpperCase());
}

function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}
