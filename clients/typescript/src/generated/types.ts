// Generated from docs/openapi.json by `npm run generate`. Do not edit.
// biome-ignore-all format: generated
// biome-ignore-all lint: generated

/** The request is stored or passed on. */
export type Acknowledgement = Record<string, unknown>;
/** A model, its instructions, its tools and its sandbox. Every field is optional. */
export type Agent = {
    /** `provider/id`. By default, the best model of the first provider whose key is set. */
    model?: string | null;
    /** How hard the model thinks. */
    effort?: Effort | null;
    /** Added to the system prompt. */
    instructions?: string | null;
    /** Which loop runs the agent. */
    harness?: Harness | null;
    /** The built-in tools. By default shell, files, processes and subagents. */
    tools?: ToolGroup[] | null;
    /** Tools that the caller carries out: a call waits until its result is posted. */
    clientTools?: ClientTool[] | null;
    /** The configured MCP servers whose tools it has. */
    mcp?: string[] | null;
    /** What may run, by tool, group, MCP server or `*`. The most specific rule wins. */
    approval?: {
        [key: string]: Approval;
    } | null;
    /** Tokens of context to use, in place of the catalog's figure. */
    contextWindow?: number | null;
    /** The model that describes the browser's images. By default `OUTBOARD_VISION_MODEL`, else the session's own. */
    visionModel?: string | null;
    /** Whether those images are described, which is the default, or shown to the model itself. */
    vision?: Vision | null;
    /** When a turn must stop. */
    limits?: Limits | null;
    /** A git repository to check out as the workspace. */
    repo?: Repo | null;
    /** The computer, which starts only when a tool needs it. */
    sandbox?: SandboxConfig | null;
};
/**
 * The model's whole reply for one step. It replaces that step's deltas. If it is
 *     `unfinished`, as at the output limit, the next one goes on from it.
 */
export type AgentMessageEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "agent.message";
    step: number;
    text: string;
    reasoning: string;
    calls: ToolCall[];
    model: string;
    usage: Usage;
    unfinished: boolean;
};
/**
 * Whether a call may run.
 *
 *     - `allow`: It runs at once.
 *     - `ask`: It waits until someone answers.
 *     - `deny`: It never runs, and the model is told so.
 * @enum {string}
 */
export type Approval = "allow" | "ask" | "deny";
/** An image in a message or a tool result. */
export type Attachment = {
    /** Fetches its bytes. */
    id: string;
    /** Such as `image/png`. */
    mediaType: string;
    /** In pixels. */
    width: number;
    /** In pixels. */
    height: number;
    /** How a message's image differs from the file that was sent, such as by being shrunk. */
    note?: string | null;
};
/** `approve` for a call that waits for approval, or `output` for a client tool. */
export type CallAnswer = {
    /** Whether it may run. */
    approve?: boolean | null;
    /** What the model is told of a denial. */
    reason?: string | null;
    /** The tool's result. Anything but a string, null included, is given to the model as JSON. */
    output?: unknown;
    /** Whether the tool failed. */
    isError?: boolean | null;
};
/** The Linux capabilities that commands keep. */
export type Capabilities = boolean | string[];
/** A tool that the caller carries out. */
export type ClientTool = {
    /** Letters, digits, `_` and `-`; at most 64. */
    name: string;
    /** What it does, and when to use it. */
    description: string;
    /** The JSON Schema of its input. */
    inputSchema: {
        [key: string]: unknown;
    };
};
/** A line for a new shell (bash where there is one, else sh), or a program and its arguments with no shell. */
export type Command = string | string[];
/** The model goes on from a summary. Earlier events stay readable. */
export type ContextCompactedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "context.compacted";
    reason: string;
    summary: string;
    tokensBefore: number;
    tokensAfter: number;
    usage: Usage;
};
/** A compaction that was asked for did not happen. The conversation is unchanged. */
export type ContextCompactionFailedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "context.compaction_failed";
    error: Problem;
};
/** Programs that commands have left running. */
export type Daemons = {
    /** Their command lines. */
    commands: string[];
};
/** A piece of text as it is being made. It is never stored, and may be missed. */
export type Delta = {
    /** The open turn. */
    turn: number;
    /** The step within it. */
    step: number;
    /** For `output`, the call that printed it. */
    call?: string | null;
    /** Where the text belongs. */
    kind: DeltaKind;
    /**
     * For `text` and `reasoning`, how many pieces of this reply came before. A jump means that
     *     some were missed, and 0 that the reply starts, or starts again.
     */
    index?: number | null;
    /** The piece. */
    text: string;
    /** @constant */
    type: "delta";
};
/**
 * Where a `Delta` belongs.
 *
 *     - `text`: The model's answer.
 *     - `reasoning`: The model's reasoning.
 *     - `output`: A running command's output.
 * @enum {string}
 */
export type DeltaKind = "text" | "reasoning" | "output";
/**
 * How hard a model thinks. A model that lacks a level gets the nearest one that it has.
 * @enum {string}
 */
export type Effort = "none" | "low" | "medium" | "high" | "xhigh" | "max";
/**
 * Why a turn ended.
 *
 *     - `done`: The model finished.
 *     - `cancelled`: Someone cancelled it.
 *     - `limit`: It reached one of its `limits`.
 *     - `error`: It failed. The session takes further messages.
 * @enum {string}
 */
export type EndReason = "done" | "cancelled" | "limit" | "error";
/** A file, folder or link. */
export type Entry = {
    /** The last part of its path. */
    name: string;
    /** What it is. */
    kind: EntryKind;
    /** In bytes. */
    size: number;
    /** Its permission bits. */
    mode: number;
    /** When it was last written. */
    modified: string;
};
/**
 * What an `Entry` is.
 *
 *     - `file`: A regular file.
 *     - `directory`: A folder.
 *     - `symlink`: A symbolic link.
 *     - `other`: A pipe, socket or device.
 * @enum {string}
 */
export type EntryKind = "file" | "directory" | "symlink" | "other";
/** Why a request failed. */
export type ErrorBody = {
    error: Problem;
};
/** Something that happened in a session. It is on disk before anyone sees it, and never changes. */
export type SessionEvent = SessionCreatedEvent | TurnStartedEvent | UserMessageEvent | AgentMessageEvent | ToolStartedEvent | ToolApprovedEvent | ToolWaitingEvent | ToolFinishedEvent | TurnEndedEvent | ModelRetryingEvent | ModelWaitingEvent | ModelUsedEvent | McpStateEvent | HarnessRestartedEvent | ContextCompactedEvent | ContextCompactionFailedEvent | SandboxStateEvent | ProcessStartedEvent | ProcessExitedEvent | WarningEvent | SubagentStartedEvent | SubagentWaitingEvent | SubagentFinishedEvent;
/** Part of a list. */
export type EventPage = {
    /** This part. */
    data: SessionEvent[];
    /** The cursor of the next part, if there may be one. */
    next: string | null;
};
/** A command to run to its end. */
export type Exec = {
    command: Command;
    /** When it gets TERM, and KILL within two more seconds; 120 by default. */
    timeoutSeconds?: number | null;
    /** Where it starts; the workspace by default. */
    cwd?: string | null;
    /** Variables for this command. */
    env?: {
        [key: string]: string;
    } | null;
    /** Its input; none by default. */
    stdin?: string | null;
    /** In place of `stdin`: a name of your choice, under which its input is posted while it runs. */
    stdinId?: string | null;
};
/** It could not be started or followed. */
export type ExecErrorEvent = {
    /** @constant */
    type: "error";
    /** The cause. */
    error: Problem;
};
/** An event of a streamed command. The last is `exit` or `error`. */
export type ExecEvent = ExecStdoutEvent | ExecStderrEvent | ExecExitEvent | ExecErrorEvent;
/** It has ended. */
export type ExecExitEvent = {
    /** @constant */
    type: "exit";
    /** 128 and the signal's number if a signal ended it. */
    exitCode: number;
    /** Whether `timeoutSeconds` ended it. */
    timedOut: boolean;
    /** Whether it was stopped from outside, as by a sleep. */
    interrupted: boolean;
    /** How long it ran. */
    elapsedMs: number;
    /** Limits that were hit and hosts that were refused, each with its setting. */
    notes: string[];
};
/** What a command wrote, and how it ended. Bytes that are not UTF-8 are replaced. */
export type ExecOutput = {
    /** Up to 1 MiB: its start and its end. */
    stdout: string;
    /** Likewise. */
    stderr: string;
    /** Whether output was left out. */
    truncated: boolean;
    /** 128 and the signal's number if a signal ended it. */
    exitCode: number;
    /** Whether `timeoutSeconds` ended it. */
    timedOut: boolean;
    /** Whether it was stopped from outside, as by a sleep. */
    interrupted: boolean;
    /** How long it ran. */
    elapsedMs: number;
    /** Limits that were hit and hosts that were refused, each with its setting. */
    notes: string[];
};
/** The next bytes of its error output. */
export type ExecStderrEvent = {
    /** @constant */
    type: "stderr";
    /** In base64. */
    data: string;
};
/** The next bytes of its output. */
export type ExecStdoutEvent = {
    /** @constant */
    type: "stdout";
    /** In base64. */
    data: string;
};
/** A message, or just its text. */
export type FirstMessage = string | NewMessage;
/** How a fork differs. */
export type Fork = {
    /** Changes to the sandbox's settings, such as its kind. */
    sandbox?: SandboxConfig | null;
};
/**
 * The loop that runs an agent.
 *
 *     - `native`: Outboard's own engine, in the backend.
 *     - `claude-code`: Claude Code, inside the sandbox.
 *     - `codex`: Codex, inside the sandbox.
 *     - `fx`: Vercel's fx, in the backend, with our tools.
 * @enum {string}
 */
export type Harness = "native" | "claude-code" | "codex" | "fx";
/** The harness's process ended, and is restarted with its conversation. The turn goes on. */
export type HarnessRestartedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "harness.restarted";
    attempt: number;
    waitMs: number;
    error: Problem;
};
/** The server is up. */
export type Health = {
    /** Always `ok`. */
    status: string;
    /** Outboard's version. */
    version: string;
};
/** What a fork copied from the session that it was made of. */
export type Inherited = {
    /** That session's id, unless the release that made the fork did not keep it. */
    session: string | null;
    /** The events up to this one are copies. */
    lastSeq: number;
    /** What their model calls used. It is no part of the fork's `usage` or budget. */
    usage: Usage;
};
/** The end of a session's last turn. It stays while the next one is open. */
export type LastTurn = {
    /** Its number. */
    turn: number;
    /** Why it ended. */
    reason: EndReason;
    /** What went wrong, if it failed or reached a limit. */
    error: Problem | null;
};
/** When a turn must stop. It then ends with the reason `limit`, and the session can go on. */
export type Limits = {
    /** Model calls in one turn; 500 by default. */
    stepsPerTurn?: number | null;
    /** Seconds in one turn, not counting those in which it only waits for an approval or a client's result. */
    secondsPerTurn?: number | null;
    /** US dollars for the session and its subagents. Each model call's cost is reserved before it is sent. */
    usdPerSession?: number | null;
    /**
     * How long a model call is retried after transient errors; 1800 by default. The turn
     *     then ends with the provider's error.
     */
    retrySeconds?: number | null;
};
/** Part of a folder. */
export type Listing = {
    /** This part. */
    data: Entry[];
    /** The cursor of the next part, if there is one. */
    next: string | null;
    /** Whether the folder holds more than can be listed, in all parts together. */
    truncated: boolean;
};
/** An MCP server's tools and status. */
export type McpServerInfo = {
    /** What an agent's `mcp` calls it. */
    name: string;
    /** Its tools, as the model of a new session would see them. */
    tools: ClientTool[];
    /** Problems that do not prevent its use. */
    warnings: string[];
    /** Why it can't be used now. */
    error: string | null;
};
/** Part of a list. */
export type McpServerInfoPage = {
    /** This part. */
    data: McpServerInfo[];
    /** The cursor of the next part, if there may be one. */
    next: string | null;
};
/** An MCP server has become unavailable, for the reason in `error`, or available again. */
export type McpStateEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "mcp.state";
    server: string;
    available: boolean;
    error: string | null;
};
/** A model, as the catalog and the config describe it. */
export type ModelInfo = {
    /** `provider/id`. */
    id: string;
    /** Whether this backend has its provider's address and key, and the model has not ended. */
    available: boolean;
    /** The day on which its provider stops serving it, such as `2026-12-15`, if one is announced. */
    ends: string | null;
    /** Tokens of input and output together. */
    contextWindow: number;
    /** Tokens of one reply. */
    maxOutput: number;
    /** Whether it takes images. */
    vision: boolean;
    /** The levels of effort that it has. */
    efforts: Effort[];
    /** For prompts of ordinary length, if known. */
    prices: Prices | null;
};
/** Part of a list. */
export type ModelInfoPage = {
    /** This part. */
    data: ModelInfo[];
    /** The cursor of the next part, if there may be one. */
    next: string | null;
};
/** A model call failed and will be tried again. Discard that step's deltas. */
export type ModelRetryingEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "model.retrying";
    attempt: number;
    waitMs: number;
    error: Problem;
};
/**
 * A model call was paid for that no other event shows. `purpose` is `interrupted` for a reply that
 *     was cut off or discarded, whose usage is partly estimated; else `summary`, `vision` or `harness`.
 */
export type ModelUsedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "model.used";
    model: string;
    purpose: string;
    usage: Usage;
};
/** Why a session waits for its model's provider. */
export type ModelWait = {
    /** When the wait began. */
    since: Timestamp;
    /** How many attempts have failed. */
    attempts: number;
    /** When the next is due; missing while it is in the provider's queue. */
    retryAt: Timestamp | null;
    /** The latest cause. */
    error: Problem;
};
/** A model call waits, because its provider is failing or has `max_concurrent` requests in flight. */
export type ModelWaitingEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "model.waiting";
    error: Problem;
};
/** A host folder that the sandbox may read. */
export type Mount = {
    /** The folder on the host. */
    from: string;
    /** The absolute path at which it appears. */
    to: string;
};
/** An agent of the config file. */
export type NamedAgent = {
    /** What a session's `agent` calls it. */
    name: string;
    /** `provider/id`. By default, the best model of the first provider whose key is set. */
    model?: string | null;
    /** How hard the model thinks. */
    effort?: Effort | null;
    /** Added to the system prompt. */
    instructions?: string | null;
    /** Which loop runs the agent. */
    harness?: Harness | null;
    /** The built-in tools. By default shell, files, processes and subagents. */
    tools?: ToolGroup[] | null;
    /** Tools that the caller carries out: a call waits until its result is posted. */
    clientTools?: ClientTool[] | null;
    /** The configured MCP servers whose tools it has. */
    mcp?: string[] | null;
    /** What may run, by tool, group, MCP server or `*`. The most specific rule wins. */
    approval?: {
        [key: string]: Approval;
    } | null;
    /** Tokens of context to use, in place of the catalog's figure. */
    contextWindow?: number | null;
    /** The model that describes the browser's images. By default `OUTBOARD_VISION_MODEL`, else the session's own. */
    visionModel?: string | null;
    /** Whether those images are described, which is the default, or shown to the model itself. */
    vision?: Vision | null;
    /** When a turn must stop. */
    limits?: Limits | null;
    /** A git repository to check out as the workspace. */
    repo?: Repo | null;
    /** The computer, which starts only when a tool needs it. */
    sandbox?: SandboxConfig | null;
};
/** Part of a list. */
export type NamedAgentPage = {
    /** This part. */
    data: NamedAgent[];
    /** The cursor of the next part, if there may be one. */
    next: string | null;
};
/** What a sandbox may reach. Its own loopback always works. */
export type Network = "web" | "none" | {
    allow: string[];
} | "direct";
/** A PNG, JPEG, GIF or WebP file. */
export type NewAttachment = {
    /** Its bytes in base64, or a `data:` URL. */
    data: string;
    /** It must be an image's type; which one is read from the bytes. */
    mediaType?: string | null;
};
/** A user's message. It needs text or an attachment. */
export type NewMessage = {
    /** Sent to the model unchanged. At most 4 MiB. */
    text?: string | null;
    /** At most 20 images, of 20 MiB each. Large ones are shrunk. */
    attachments?: NewAttachment[] | null;
    /** What happens if a turn is open; `steer` by default. */
    whenBusy?: WhenBusy | null;
    /** The model from this message on. */
    model?: string | null;
    /** The effort from this message on. */
    effort?: Effort | null;
};
/** A command to run in the background. It keeps the sandbox awake until it exits. */
export type NewProcess = {
    /** The command. */
    command: string;
    /** Where it starts; the workspace by default. */
    cwd?: string | null;
    /** Variables for this process. */
    env?: {
        [key: string]: string;
    } | null;
};
/** An agent's fields, and what else a session starts with. */
export type NewSession = {
    /** The name of a configured agent to start from. */
    agent?: string | null;
    /** The first message. This is quicker than sending it afterwards. */
    message?: FirstMessage | null;
    /** At most 1024 bytes. By default, the start of the message. */
    title?: string | null;
    /** Labels to list by: at most 64, with keys of 128 bytes and values of 4096. */
    metadata?: {
        [key: string]: string;
    } | null;
    /** `provider/id`. By default, the best model of the first provider whose key is set. */
    model?: string | null;
    /** How hard the model thinks. */
    effort?: Effort | null;
    /** Added to the system prompt. */
    instructions?: string | null;
    /** Which loop runs the agent. */
    harness?: Harness | null;
    /** The built-in tools. By default shell, files, processes and subagents. */
    tools?: ToolGroup[] | null;
    /** Tools that the caller carries out: a call waits until its result is posted. */
    clientTools?: ClientTool[] | null;
    /** The configured MCP servers whose tools it has. */
    mcp?: string[] | null;
    /** What may run, by tool, group, MCP server or `*`. The most specific rule wins. */
    approval?: {
        [key: string]: Approval;
    } | null;
    /** Tokens of context to use, in place of the catalog's figure. */
    contextWindow?: number | null;
    /** The model that describes the browser's images. By default `OUTBOARD_VISION_MODEL`, else the session's own. */
    visionModel?: string | null;
    /** Whether those images are described, which is the default, or shown to the model itself. */
    vision?: Vision | null;
    /** When a turn must stop. */
    limits?: Limits | null;
    /** A git repository to check out as the workspace. */
    repo?: Repo | null;
    /** The computer, which starts only when a tool needs it. */
    sandbox?: SandboxConfig | null;
};
/** A port in the sandbox. */
export type Port = {
    /** Nothing needs to listen on it yet. */
    port: number;
};
/** Where a port can be reached. */
export type PortUrl = {
    /** It needs no token, and answers while the sandbox is awake. */
    url: string;
};
/** US dollars per million tokens. */
export type Prices = {
    /** Input that is neither read from the cache nor written to it. */
    input: number;
    /** Output, reasoning included. */
    output: number;
    /** Input read from the cache. */
    cacheRead: number;
    /** Input written to the cache. */
    cacheWrite: number;
};
/** What went wrong in a turn. */
export type Problem = {
    /** A stable name for the cause. */
    code: string;
    /** The cause and the next step. */
    message: string;
};
/** A background process ended. The code is missing if the sandbox stopped first. */
export type ProcessExitedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "process.exited";
    process: string;
    command: string;
    exitCode: number | null;
};
/** A background process, running or past. */
export type ProcessInfo = {
    /** Its id, unique in its sandbox. */
    id: string;
    /** Its command. */
    command: string;
    /** Whether it still runs. */
    running: boolean;
    /** Absent while it runs, and if the sandbox stopped before the code was known. */
    exitCode: number | null;
};
/** Part of a list. */
export type ProcessInfoPage = {
    /** This part. */
    data: ProcessInfo[];
    /** The cursor of the next part, if there may be one. */
    next: string | null;
};
/** Input for a process. */
export type ProcessInput = {
    /** Written as it is: end a line with a newline. */
    text?: string | null;
    /** In place of `text`: any bytes, in base64. */
    data?: string | null;
    /** Whether this is the end of its input. */
    close?: boolean | null;
};
/** Part of a process's output: stdout and stderr, in the order written. */
export type ProcessOutput = {
    /** The text. Bytes that are not UTF-8 are replaced, and known secrets are masked. */
    output: string;
    /** Where it starts. This is past the offset asked for if older output has been dropped. */
    offset: number;
    /** The offset to ask for next. */
    next: number;
    /** How many bytes the process has written in all. */
    total: number;
    /** Whether it still runs. */
    running: boolean;
    /** Null while it runs, and if the sandbox stopped before the code was known. */
    exitCode: number | null;
};
/** A background process began. */
export type ProcessStartedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "process.started";
    process: string;
    command: string;
};
/** Where to push. */
export type Push = {
    /** A branch of `repo`. It is made if need be, and never forced. */
    branch: string;
    /** For the commit of what the agent left uncommitted. */
    message?: string | null;
};
/** What was pushed. */
export type Pushed = {
    /** The branch's new head. */
    commit: string;
    /** The work that is not in the branch. */
    warnings?: Warning[];
};
/** A git repository to check out in the workspace. */
export type Repo = {
    /** An HTTPS, HTTP or SSH URL, or a path on the backend. Credentials in it are treated as `token`. */
    url: string;
    /** A branch, tag or commit. The default is the repository's default branch. */
    ref?: string | null;
    /** A token, or `user:password`, for HTTP(S). It is write-only and never reaches the sandbox. */
    token?: string | null;
    /** Who the agent's commits are by, as `Name <email>`. */
    author?: string | null;
};
/**
 * A sandbox's settings. All are optional, and the defaults are hardened.
 *
 *     ```
 *     use outboard_api::sandbox::{Network, SandboxConfig};
 *
 *     let config = SandboxConfig::docker("python:3.13-slim").network(Network::allow(["pypi.org"])).memory_mb(2048);
 *     assert!(config.validate().is_ok());
 *     ```
 */
export type SandboxConfig = {
    /** Where it runs. Default: `local` on Linux, `docker` elsewhere. */
    kind?: SandboxKind | null;
    /** A Docker or Kubernetes image, or an E2B template. */
    image?: string | null;
    /** What it may reach. Default: `web`. */
    network?: Network | null;
    /** Memory cap in MiB; 0 is uncapped. Default: 512, or 4096 for work on a project. */
    memoryMb?: number | null;
    /** Cap on processes and threads; 0 is uncapped. Default: 256, or 2048 for work on a project. */
    pids?: number | null;
    /** CPU cap in cores; 0 is uncapped. Default: 1, or up to 4 for work on a project. */
    cpus?: number | null;
    /** Cap in MiB on all that it writes outside `dir`; 0 is uncapped. Default: 10240. */
    diskMb?: number | null;
    /** No root, no capabilities, no new privileges, a read-only root and the caps. Default: true. */
    hardened?: boolean | null;
    /** Who commands run as, such as `root` or `1000:1000`. Default: an unprivileged user. */
    user?: string | null;
    /** Linux capabilities to keep. Default: none. */
    capabilities?: Capabilities | null;
    /** Whether setuid programs gain no privileges. Default: true. */
    noNewPrivileges?: boolean | null;
    /** Whether all but the workspace, the home folder and `/tmp` is read-only. Default: true. */
    readOnly?: boolean | null;
    /** Sleep after so long with nothing to do. Default: 60. */
    idleSeconds?: number | null;
    /** Sleep after so long awake, although background processes run. Default: 86400. */
    maxAwakeSeconds?: number | null;
    /** Delete after so long unused. Default: never. */
    deleteAfterSeconds?: number | null;
    /** Variables for every command. Their values are never shown. */
    env?: {
        [key: string]: string;
    };
    /** Host folders to show, read-only. */
    mounts?: Mount[];
    /** A command that runs once, before the first use. */
    setup?: string | null;
    /** A host folder as the workspace. It also appears at its own path, where commands start. */
    dir?: string | null;
    /** Whether `.git` in `dir` may be changed, apart from its settings and hooks. Default: false. */
    gitWritable?: boolean | null;
    /** Whether the user's rustup, nvm, pyenv and the like are shown, read-only. Default: on with a local `dir`. */
    toolchains?: boolean | null;
    /** Whether it is made for the browser tools: 1024 MB, and the default `image` with a browser. Default: false. */
    browser?: boolean | null;
    /** The address on which port URLs listen. Default: 127.0.0.1. */
    portBind?: string | null;
};
/** What may be shown about a sandbox. */
export type SandboxInfo = {
    /** Its id. */
    id: string;
    /** Where it runs. */
    kind: SandboxKind;
    /** Its lifecycle state. */
    state: SandboxState;
    /** The path at which commands start. */
    workspace: string;
    /** When it was recorded. */
    createdAt: string;
    /** When it will be deleted unless it is used. */
    expiresAt: string | null;
    /** Its settings, without the values of `env`. */
    config: SandboxConfig;
};
/** Part of a list. */
export type SandboxInfoPage = {
    /** This part. */
    data: SandboxInfo[];
    /** The cursor of the next part, if there may be one. */
    next: string | null;
};
/**
 * Where a sandbox runs: one of the examples, or a driver that the server's program has registered.
 * @example local
 * @example docker
 * @example e2b
 * @example kubernetes
 * @example memory
 */
export type SandboxKind = string;
/**
 * A sandbox's lifecycle state.
 *
 *     - `none`: Nothing has been made yet.
 *     - `starting`: It is being made or woken.
 *     - `awake`: It is running.
 *     - `asleep`: Only its files are left.
 *     - `lost`: Its files were removed from outside. The next use starts a fresh one.
 * @enum {string}
 */
export type SandboxState = "none" | "starting" | "awake" | "asleep" | "lost";
/** The sandbox changed state. */
export type SandboxStateEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "sandbox.state";
    state: SandboxState;
};
/** A session's sandbox. It has an id from the start, and costs nothing until it is used. */
export type SandboxSummary = {
    /** Its id. */
    id: string;
    /** Its lifecycle state. */
    state: SandboxState;
};
/** Changes to a sandbox. What is not mentioned stays as it is. */
export type SandboxUpdate = {
    /** Variables to set for later commands; null removes one. */
    env?: {
        [key: string]: string | null;
    } | null;
    /** Whether later commands may change `.git` in `dir`. A sandbox that is awake restarts before the next one. */
    gitWritable?: boolean | null;
    /** Cap in MiB on all that it writes outside `dir`; 0 is uncapped. It applies at once. */
    diskMb?: number | null;
    /** Memory cap in MiB; 0 is uncapped. */
    memoryMb?: number | null;
    /** Cap on processes and threads; 0 is uncapped. */
    pids?: number | null;
    /** CPU cap in cores; 0 is uncapped. */
    cpus?: number | null;
    /** What it may reach. It applies at once, and open connections break. */
    network?: Network | null;
    /** Sleep after so long with nothing to do. */
    idleSeconds?: number | null;
};
/** A message that is stored. */
export type SentMessage = {
    /** The `id` of its `user.message` event. */
    id: string;
};
/** The first event of every session. */
export type SessionCreatedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "session.created";
    model: string;
};
/** A session's status, model and usage. */
export type SessionInfo = {
    /** Its id. */
    id: string;
    /** What it is doing. */
    status: SessionStatus;
    /** Set while it is running, but waits for its model's provider. */
    modelWait: ModelWait | null;
    /** By default, the start of the message that it was made with. */
    title: string | null;
    /** The caller's labels. */
    metadata: {
        [key: string]: string;
    };
    /** The session whose subagent it is. */
    parent: string | null;
    /** The model in use, as `provider/id`. */
    model: string;
    /** The effort in use, if one was set. */
    effort: Effort | null;
    /** Its sandbox, which its subagents share. */
    sandbox: SandboxSummary;
    /** What it has used itself. */
    usage: Usage;
    /** What it and all its subagents have used, deleted ones included. */
    totalUsage: Usage;
    /** For a fork, what it copied. */
    inherited: Inherited | null;
    /** Its MCP servers that were unavailable at the last attempt, each with the cause. Each turn tries them again. */
    mcpUnavailable: {
        [key: string]: string;
    };
    /** The open turn, else the last; 0 before the first. */
    turn: number;
    /** How its last turn ended; null until one has. */
    lastTurn: LastTurn | null;
    /** Follow events after this to receive all that happens next. */
    lastSeq: number;
    /** When it was made. */
    createdAt: Timestamp;
    /** When something last happened in it. */
    updatedAt: Timestamp;
};
/** Part of a list. */
export type SessionInfoPage = {
    /** This part. */
    data: SessionInfo[];
    /** The cursor of the next part, if there may be one. */
    next: string | null;
};
/**
 * What a session is doing.
 *
 *     - `idle`: No turn is open. A turn that fails leaves its session idle, too: see `lastTurn`.
 *     - `running`: A turn is open. If its backend crashed, it goes on when it is resumed.
 *     - `waiting`: A call of its own, or of a subagent, waits for an approval or a result.
 *     - `failed`: It kept panicking, and takes no messages until it is resumed.
 * @enum {string}
 */
export type SessionStatus = "idle" | "running" | "waiting" | "failed";
/** Changes to a session. */
export type SessionUpdate = {
    /** A new title. */
    title?: string | null;
    /** Labels to set; null removes one. */
    metadata?: {
        [key: string]: string | null;
    } | null;
    /** Limits to set; null removes one. */
    limits?: {
        /** Model calls in one turn; null for the default of 500. */
        stepsPerTurn?: number | null;
        /** Seconds in one turn; null for no limit. */
        secondsPerTurn?: number | null;
        /** US dollars for the session and its subagents; null for no budget. */
        usdPerSession?: number | null;
        /** How long a provider's transient errors are retried; null for the default of 1800. */
        retrySeconds?: number | null;
    } | null;
    /** Rules to set. They apply to waiting calls too. */
    approval?: {
        [key: string]: Approval;
    } | null;
    repo?: {
        /** A new token. */
        token: string;
    } | null;
    sandbox?: SandboxUpdate | null;
};
/** The next piece of a command's input. */
export type StdinPiece = {
    /** Its bytes, in base64. */
    data?: string | null;
    /** Whether this is the end of the input. */
    close?: boolean | null;
};
/** A subagent's task ended. */
export type SubagentFinishedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "subagent.finished";
    call: string;
    child: string;
};
/** A subagent began. `child` is the id of a session like any other. */
export type SubagentStartedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "subagent.started";
    call: string;
    child: string;
};
/** A subagent waits: its own events name the call to answer, or the subagent that has it. */
export type SubagentWaitingEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "subagent.waiting";
    call: string;
    child: string;
};
export type Timestamp = string;
/** A tool's definition, as a model gets it. */
export type ToolDefinition = {
    /** What the model calls it. */
    name: string;
    /** What it does, and when to use it. */
    description: string;
    /** The JSON Schema of its input. */
    inputSchema: {
        [key: string]: unknown;
    };
};
/** A waiting call was approved. One that is denied finishes with an error. */
export type ToolApprovedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "tool.approved";
    call: string;
};
/** A tool call in a reply. */
export type ToolCall = {
    /** The `call` of the events about it. */
    id: string;
    /** The tool's name. */
    name: string;
    /** Its arguments; `{}` if the model's were not valid JSON. */
    input: unknown;
};
/** A call has its result, as the model sees it. */
export type ToolFinishedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "tool.finished";
    call: string;
    name: string;
    output: string;
    isError: boolean;
    attachments: Attachment[];
};
/**
 * A group of built-in tools.
 *
 *     - `shell`: `exec`.
 *     - `files`: `read_file`, `write_file`, `edit_file`, `grep` and `glob`.
 *     - `processes`: `spawn`, the `process_*` tools and `port_url`.
 *     - `subagents`: `subagent`.
 *     - `browser`: The eleven `browser_*` tools.
 * @enum {string}
 */
export type ToolGroup = "shell" | "files" | "processes" | "subagents" | "browser";
/** A tool's input, as `/v1/tools` describes it. */
export type ToolInput = {
    [key: string]: unknown;
};
/** What to give the model. */
export type ToolOutput = {
    /** At most 32 KiB. */
    output: string;
    /** Whether the call failed; wrong input is such a failure too. */
    isError: boolean;
    /** Image files, in base64. */
    images: string[];
};
/** Part of a list. */
export type ToolPage = {
    /** This part. */
    data: ToolDefinition[];
    /** The cursor of the next part, if there may be one. */
    next: string | null;
};
/** A call began to run. One that is refused never starts, but does finish. */
export type ToolStartedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "tool.started";
    call: string;
    name: string;
    /** What it runs with, if a hook changed the input that the model wrote. */
    input?: unknown;
};
/** A call needs an answer from outside. */
export type ToolWaitingEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "tool.waiting";
    call: string;
    name: string;
    input: unknown;
    on: WaitingOn;
};
/** A turn ended. */
export type TurnEndedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "turn.ended";
    reason: EndReason;
    error: Problem | null;
};
/** A turn began. */
export type TurnStartedEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "turn.started";
};
/** Where to look for unknown sandboxes. */
export type UnknownFilter = {
    /** Only this kind. Default: those that the data folder has used, or that the settings name. */
    kind?: SandboxKind | null;
    /** Also the sandboxes of other stores, which may be in use. Default: false. */
    otherStores?: boolean;
};
/**
 * Why a sandbox is not this store's.
 *
 *     - `no_record`: It was made here, and the store has no record of it, as after a restore.
 *     - `copied_store`: The store has its record, and has been copied or moved since.
 *     - `other_store`: Another store made it, or this one did before it was moved.
 * @enum {string}
 */
export type UnknownReason = "no_record" | "copied_store" | "other_store";
/** A sandbox that this store neither uses nor deletes until a person says so. */
export type UnknownSandbox = {
    /** Its id. */
    id: string;
    /** Where it runs. */
    kind: SandboxKind;
    /** Why it is not this store's. */
    reason: UnknownReason;
};
/** What a search for unknown sandboxes found. */
export type UnknownSandboxes = {
    /** The sandboxes, oldest first. */
    data: UnknownSandbox[];
    /** How many were left out because they are those of other stores. */
    ofOtherStores: number;
    /** The kinds that were searched. */
    searched: SandboxKind[];
    /** For each kind that could not be searched, the cause and the next step. */
    failures: string[];
};
/** Tokens and cost. The three kinds of input do not overlap, whichever way the provider counts. */
export type Usage = {
    /** Input that was neither read from the cache nor written to it. */
    inputTokens: number;
    /** Input read from the provider's cache. */
    cacheReadTokens: number;
    /** Input written to the provider's cache. */
    cacheWriteTokens: number;
    /** Output, reasoning included. */
    outputTokens: number;
    /** The part of the output that was reasoning, where the provider says. */
    reasoningTokens: number;
    /** US dollars; missing if a model's prices are unknown. */
    costUsd: number | null;
};
/** A message reached the model's conversation. */
export type UserMessageEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "user.message";
    id: string;
    text: string;
    attachments: Attachment[];
};
/**
 * How the browser's screenshots and images reach the model. Either way they are kept as attachments.
 *
 *     - `describe`: As text, which a call to `visionModel` writes.
 *     - `direct`: As they are.
 * @enum {string}
 */
export type Vision = "describe" | "direct";
/**
 * What a waiting call needs.
 *
 *     - `approval`: A yes or a no.
 *     - `client`: Its result.
 * @enum {string}
 */
export type WaitingOn = "approval" | "client";
/** Something that a checkout, a diff or a push lacks. */
export type Warning = {
    /** A stable name for the cause, such as `files_left_out`. */
    code: string;
    /** One line that names what is missing and says why. */
    message: string;
};
/** Something was left out, undone or lost, although nothing failed. The model is told too. */
export type WarningEvent = {
    /** Its place in the session. It starts at 1 and rises, with gaps. */
    seq: number;
    /** When it happened. */
    at: Timestamp;
    /** The session's id. */
    session: string;
    /** The turn that was open or had last ended; 0 before the first. */
    turn: number;
    /** Whether it is a fork's copy of another session's event. Leave those out when you add up usage. */
    inherited?: boolean;
    /** @constant */
    type: "warning";
    code: string;
    message: string;
};
/**
 * What becomes of a message that arrives during a turn.
 *
 *     - `steer`: It joins that turn before the next model call.
 *     - `queue`: It starts a turn of its own afterwards.
 *     - `reject`: It is refused.
 * @enum {string}
 */
export type WhenBusy = "steer" | "queue" | "reject";
/** The result of a write. */
export type Written = {
    /** The file's size. */
    bytes: number;
    /** False if a file was replaced. */
    created: boolean;
};
export type SessionQuery = {
    /** Only those in this status. */
    status?: SessionStatus;
    /** Only the subagents of this session. */
    parent?: string;
    /** If true, only those that are nobody's subagent. */
    rootsOnly?: boolean;
    /** Only those whose last turn ended for this reason. */
    lastTurn?: EndReason;
    /** Only those that were made after this time. */
    createdAfter?: Timestamp;
    /** The `next` of the page before. */
    after?: string;
    /** How many; 100 by default. */
    limit?: number;
    /** Only those with all of these labels, each as `KEY=VALUE`. */
    metadata?: string[];
};
