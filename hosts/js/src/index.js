export { Engine } from "./engine.js";
export { indexedDbJournal, memoryJournal } from "./journals.js";
export { RpcError } from "./rpc.js";
export { Session } from "./session.js";
export * from "./types.js";
