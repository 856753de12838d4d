export type ImageType = "image/png" | "image/jpeg" | "image/gif" | "image/webp";

/** Tools give only these four formats, whose base64 differs in its first character. */
const TYPE_BY_FIRST_CHARACTER: Record<string, ImageType> = {
  i: "image/png",
  "/": "image/jpeg",
  R: "image/gif",
  U: "image/webp",
};

export function imageType(base64: string): ImageType {
  return TYPE_BY_FIRST_CHARACTER[base64.charAt(0)] ?? "image/png";
}

export function dataUrl(base64: string): string {
  return `data:${imageType(base64)};base64,${base64}`;
}
