// This file is CommonJS in both builds, since each build can express only one way to find itself.

/** The folder of this file. A bundler may have removed it. */
export const folder: string | undefined = typeof __dirname === "string" ? __dirname : undefined;
