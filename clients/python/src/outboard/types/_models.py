# Generated from docs/openapi.json by scripts/generate.py. Do not edit.
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from .._model import Model
from ._params import (
    Approval,
    DeltaKind,
    Effort,
    EndReason,
    EntryKind,
    Harness,
    SandboxState,
    SessionStatus,
    ToolGroup,
    UnknownReason,
    Vision,
    WaitingOn,
)


class SessionCreatedEvent(Model):
    """The first event of every session."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["session.created"]
    model: str


class TurnStartedEvent(Model):
    """A turn began."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["turn.started"]


class Attachment(Model):
    """An image in a message or a tool result."""

    id: str
    """Fetches its bytes."""
    media_type: str
    """Such as `image/png`."""
    width: int
    """In pixels."""
    height: int
    """In pixels."""
    note: str | None = None
    """How a message's image differs from the file that was sent, such as by being shrunk."""


class UserMessageEvent(Model):
    """A message reached the model's conversation."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["user.message"]
    id: str
    text: str
    attachments: list[Attachment]


class ToolCall(Model):
    """A tool call in a reply."""

    id: str
    """The `call` of the events about it."""
    name: str
    """The tool's name."""
    input: Any
    """Its arguments; `{}` if the model's were not valid JSON."""


class Usage(Model):
    """Tokens and cost. The three kinds of input do not overlap, whichever way the provider counts."""

    input_tokens: int
    """Input that was neither read from the cache nor written to it."""
    cache_read_tokens: int
    """Input read from the provider's cache."""
    cache_write_tokens: int
    """Input written to the provider's cache."""
    output_tokens: int
    """Output, reasoning included."""
    reasoning_tokens: int
    """The part of the output that was reasoning, where the provider says."""
    cost_usd: float | None
    """US dollars; missing if a model's prices are unknown."""


class AgentMessageEvent(Model):
    """The model's whole reply for one step. It replaces that step's deltas. If it is `unfinished`, as at the
    output limit, the next one goes on from it.
    """

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["agent.message"]
    step: int
    text: str
    reasoning: str
    calls: list[ToolCall]
    model: str
    usage: Usage
    unfinished: bool


class ToolStartedEvent(Model):
    """A call began to run. One that is refused never starts, but does finish."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["tool.started"]
    call: str
    name: str
    input: Any | None = None
    """What it runs with, if a hook changed the input that the model wrote."""


class ToolApprovedEvent(Model):
    """A waiting call was approved. One that is denied finishes with an error."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["tool.approved"]
    call: str


class ToolWaitingEvent(Model):
    """A call needs an answer from outside."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["tool.waiting"]
    call: str
    name: str
    input: Any
    on: WaitingOn | str


class ToolFinishedEvent(Model):
    """A call has its result, as the model sees it."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["tool.finished"]
    call: str
    name: str
    output: str
    is_error: bool
    attachments: list[Attachment]


class Problem(Model):
    """What went wrong in a turn."""

    code: str
    """A stable name for the cause."""
    message: str
    """The cause and the next step."""


class TurnEndedEvent(Model):
    """A turn ended."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["turn.ended"]
    reason: EndReason | str
    error: Problem | None


class ModelRetryingEvent(Model):
    """A model call failed and will be tried again. Discard that step's deltas."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["model.retrying"]
    attempt: int
    wait_ms: int
    error: Problem


class ModelWaitingEvent(Model):
    """A model call waits, because its provider is failing or has `max_concurrent` requests in flight."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["model.waiting"]
    error: Problem


class ModelUsedEvent(Model):
    """A model call was paid for that no other event shows. `purpose` is `interrupted` for a reply that was cut off
    or discarded, whose usage is partly estimated; else `summary`, `vision` or `harness`.
    """

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["model.used"]
    model: str
    purpose: str
    usage: Usage


class McpStateEvent(Model):
    """An MCP server has become unavailable, for the reason in `error`, or available again."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["mcp.state"]
    server: str
    available: bool
    error: str | None


class HarnessRestartedEvent(Model):
    """The harness's process ended, and is restarted with its conversation. The turn goes on."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["harness.restarted"]
    attempt: int
    wait_ms: int
    error: Problem


class ContextCompactedEvent(Model):
    """The model goes on from a summary. Earlier events stay readable."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["context.compacted"]
    reason: str
    summary: str
    tokens_before: int
    tokens_after: int
    usage: Usage


class ContextCompactionFailedEvent(Model):
    """A compaction that was asked for did not happen. The conversation is unchanged."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["context.compaction_failed"]
    error: Problem


class SandboxStateEvent(Model):
    """The sandbox changed state."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["sandbox.state"]
    state: SandboxState | str


class ProcessStartedEvent(Model):
    """A background process began."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["process.started"]
    process: str
    command: str


class ProcessExitedEvent(Model):
    """A background process ended. The code is missing if the sandbox stopped first."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["process.exited"]
    process: str
    command: str
    exit_code: int | None


class WarningEvent(Model):
    """Something was left out, undone or lost, although nothing failed. The model is told too."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["warning"]
    code: str
    message: str


class SubagentStartedEvent(Model):
    """A subagent began. `child` is the id of a session like any other."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["subagent.started"]
    call: str
    child: str


class SubagentWaitingEvent(Model):
    """A subagent waits: its own events name the call to answer, or the subagent that has it."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["subagent.waiting"]
    call: str
    child: str


class SubagentFinishedEvent(Model):
    """A subagent's task ended."""

    seq: int
    """Its place in the session. It starts at 1 and rises, with gaps."""
    at: datetime
    """When it happened."""
    session: str
    """The session's id."""
    turn: int
    """The turn that was open or had last ended; 0 before the first."""
    inherited: bool = False
    """Whether it is a fork's copy of another session's event. Leave those out when you add up usage."""
    type: Literal["subagent.finished"]
    call: str
    child: str


Event = (
    SessionCreatedEvent
    | TurnStartedEvent
    | UserMessageEvent
    | AgentMessageEvent
    | ToolStartedEvent
    | ToolApprovedEvent
    | ToolWaitingEvent
    | ToolFinishedEvent
    | TurnEndedEvent
    | ModelRetryingEvent
    | ModelWaitingEvent
    | ModelUsedEvent
    | McpStateEvent
    | HarnessRestartedEvent
    | ContextCompactedEvent
    | ContextCompactionFailedEvent
    | SandboxStateEvent
    | ProcessStartedEvent
    | ProcessExitedEvent
    | WarningEvent
    | SubagentStartedEvent
    | SubagentWaitingEvent
    | SubagentFinishedEvent
)
"""Something that happened in a session. It is on disk before anyone sees it, and never changes."""


class Delta(Model):
    """A piece of text as it is being made. It is never stored, and may be missed."""

    turn: int
    """The open turn."""
    step: int
    """The step within it."""
    call: str | None = None
    """For `output`, the call that printed it."""
    kind: DeltaKind | str
    """Where the text belongs."""
    index: int | None = None
    """For `text` and `reasoning`, how many pieces of this reply came before. A jump means that some were missed,
    and 0 that the reply starts, or starts again.
    """
    text: str
    """The piece."""
    type: Literal["delta"]


class ModelWait(Model):
    """Why a session waits for its model's provider."""

    since: datetime
    """When the wait began."""
    attempts: int
    """How many attempts have failed."""
    retry_at: datetime | None
    """When the next is due; missing while it is in the provider's queue."""
    error: Problem
    """The latest cause."""


class SandboxSummary(Model):
    """A session's sandbox. It has an id from the start, and costs nothing until it is used."""

    id: str
    """Its id."""
    state: SandboxState | str
    """Its lifecycle state."""


class Inherited(Model):
    """What a fork copied from the session that it was made of."""

    session: str | None
    """That session's id, unless the release that made the fork did not keep it."""
    last_seq: int
    """The events up to this one are copies."""
    usage: Usage
    """What their model calls used. It is no part of the fork's `usage` or budget."""


class LastTurn(Model):
    """The end of a session's last turn. It stays while the next one is open."""

    turn: int
    """Its number."""
    reason: EndReason | str
    """Why it ended."""
    error: Problem | None
    """What went wrong, if it failed or reached a limit."""


class SessionInfo(Model):
    """A session's status, model and usage."""

    id: str
    """Its id."""
    status: SessionStatus | str
    """What it is doing."""
    model_wait: ModelWait | None
    """Set while it is running, but waits for its model's provider."""
    title: str | None
    """By default, the start of the message that it was made with."""
    metadata: dict[str, str]
    """The caller's labels."""
    parent: str | None
    """The session whose subagent it is."""
    model: str
    """The model in use, as `provider/id`."""
    effort: Effort | str | None
    """The effort in use, if one was set."""
    sandbox: SandboxSummary
    """Its sandbox, which its subagents share."""
    usage: Usage
    """What it has used itself."""
    total_usage: Usage
    """What it and all its subagents have used, deleted ones included."""
    inherited: Inherited | None
    """For a fork, what it copied."""
    mcp_unavailable: dict[str, str]
    """Its MCP servers that were unavailable at the last attempt, each with the cause. Each turn tries them again."""
    turn: int
    """The open turn, else the last; 0 before the first."""
    last_turn: LastTurn | None
    """How its last turn ended; null until one has."""
    last_seq: int
    """Follow events after this to receive all that happens next."""
    created_at: datetime
    """When it was made."""
    updated_at: datetime
    """When something last happened in it."""


class ClientTool(Model):
    """A tool that the caller carries out."""

    name: str
    """Letters, digits, `_` and `-`; at most 64."""
    description: str
    """What it does, and when to use it."""
    input_schema: dict[str, Any]
    """The JSON Schema of its input."""


class Limits(Model):
    """When a turn must stop. It then ends with the reason `limit`, and the session can go on."""

    steps_per_turn: int | None = None
    """Model calls in one turn; 500 by default."""
    seconds_per_turn: int | None = None
    """Seconds in one turn, not counting those in which it only waits for an approval or a client's result."""
    usd_per_session: float | None = None
    """US dollars for the session and its subagents. Each model call's cost is reserved before it is sent."""
    retry_seconds: int | None = None
    """How long a model call is retried after transient errors; 1800 by default. The turn then ends with the
    provider's error.
    """


class Repo(Model):
    """A git repository to check out in the workspace."""

    url: str
    """An HTTPS, HTTP or SSH URL, or a path on the backend. Credentials in it are treated as `token`."""
    ref: str | None = None
    """A branch, tag or commit. The default is the repository's default branch."""
    token: str | None = None
    """A token, or `user:password`, for HTTP(S). It is write-only and never reaches the sandbox."""
    author: str | None = None
    """Who the agent's commits are by, as `Name <email>`."""


class Network(Model):
    """Only these hosts, written like `example.com`, `*.github.com` or `db.internal:8080`."""

    allow: list[str]


class Mount(Model):
    """A host folder that the sandbox may read."""

    from_: str = Field(alias="from")
    """The folder on the host."""
    to: str
    """The absolute path at which it appears."""


class SandboxConfig(Model):
    """A sandbox's settings. All are optional, and the defaults are hardened."""

    kind: str | None = None
    """Where it runs. Default: `local` on Linux, `docker` elsewhere."""
    image: str | None = None
    """A Docker or Kubernetes image, or an E2B template."""
    network: Literal["web"] | str | Literal["none"] | Network | Literal["direct"] | None = None
    """What it may reach. Default: `web`."""
    memory_mb: int | None = None
    """Memory cap in MiB; 0 is uncapped. Default: 512, or 4096 for work on a project."""
    pids: int | None = None
    """Cap on processes and threads; 0 is uncapped. Default: 256, or 2048 for work on a project."""
    cpus: float | None = None
    """CPU cap in cores; 0 is uncapped. Default: 1, or up to 4 for work on a project."""
    disk_mb: int | None = None
    """Cap in MiB on all that it writes outside `dir`; 0 is uncapped. Default: 10240."""
    hardened: bool | None = None
    """No root, no capabilities, no new privileges, a read-only root and the caps. Default: true."""
    user: str | None = None
    """Who commands run as, such as `root` or `1000:1000`. Default: an unprivileged user."""
    capabilities: bool | list[str] | None = None
    """Linux capabilities to keep. Default: none."""
    no_new_privileges: bool | None = None
    """Whether setuid programs gain no privileges. Default: true."""
    read_only: bool | None = None
    """Whether all but the workspace, the home folder and `/tmp` is read-only. Default: true."""
    idle_seconds: int | None = None
    """Sleep after so long with nothing to do. Default: 60."""
    max_awake_seconds: int | None = None
    """Sleep after so long awake, although background processes run. Default: 86400."""
    delete_after_seconds: int | None = None
    """Delete after so long unused. Default: never."""
    env: dict[str, str] = {}
    """Variables for every command. Their values are never shown."""
    mounts: list[Mount] = []
    """Host folders to show, read-only."""
    setup: str | None = None
    """A command that runs once, before the first use."""
    dir: str | None = None
    """A host folder as the workspace. It also appears at its own path, where commands start."""
    git_writable: bool | None = None
    """Whether `.git` in `dir` may be changed, apart from its settings and hooks. Default: false."""
    toolchains: bool | None = None
    """Whether the user's rustup, nvm, pyenv and the like are shown, read-only. Default: on with a local `dir`."""
    browser: bool | None = None
    """Whether it is made for the browser tools: 1024 MB, and the default `image` with a browser. Default: false."""
    port_bind: str | None = None
    """The address on which port URLs listen. Default: 127.0.0.1."""


class Agent(Model):
    """A model, its instructions, its tools and its sandbox. Every field is optional."""

    model: str | None = None
    """`provider/id`. By default, the best model of the first provider whose key is set."""
    effort: Effort | str | None = None
    """How hard the model thinks."""
    instructions: str | None = None
    """Added to the system prompt."""
    harness: Harness | str | None = None
    """Which loop runs the agent."""
    tools: list[ToolGroup | str] | None = []
    """The built-in tools. By default shell, files, processes and subagents."""
    client_tools: list[ClientTool] | None = []
    """Tools that the caller carries out: a call waits until its result is posted."""
    mcp: list[str] | None = []
    """The configured MCP servers whose tools it has."""
    approval: dict[str, Approval | str] | None = {}
    """What may run, by tool, group, MCP server or `*`. The most specific rule wins."""
    context_window: int | None = None
    """Tokens of context to use, in place of the catalog's figure."""
    vision_model: str | None = None
    """The model that describes the browser's images. By default `OUTBOARD_VISION_MODEL`, else the session's own."""
    vision: Vision | str | None = None
    """Whether those images are described, which is the default, or shown to the model itself."""
    limits: Limits | None = None
    """When a turn must stop."""
    repo: Repo | None = None
    """A git repository to check out as the workspace."""
    sandbox: SandboxConfig | None = None
    """The computer, which starts only when a tool needs it."""


class NamedAgent(Model):
    """An agent of the config file."""

    name: str
    """What a session's `agent` calls it."""
    model: str | None = None
    """`provider/id`. By default, the best model of the first provider whose key is set."""
    effort: Effort | str | None = None
    """How hard the model thinks."""
    instructions: str | None = None
    """Added to the system prompt."""
    harness: Harness | str | None = None
    """Which loop runs the agent."""
    tools: list[ToolGroup | str] | None = []
    """The built-in tools. By default shell, files, processes and subagents."""
    client_tools: list[ClientTool] | None = []
    """Tools that the caller carries out: a call waits until its result is posted."""
    mcp: list[str] | None = []
    """The configured MCP servers whose tools it has."""
    approval: dict[str, Approval | str] | None = {}
    """What may run, by tool, group, MCP server or `*`. The most specific rule wins."""
    context_window: int | None = None
    """Tokens of context to use, in place of the catalog's figure."""
    vision_model: str | None = None
    """The model that describes the browser's images. By default `OUTBOARD_VISION_MODEL`, else the session's own."""
    vision: Vision | str | None = None
    """Whether those images are described, which is the default, or shown to the model itself."""
    limits: Limits | None = None
    """When a turn must stop."""
    repo: Repo | None = None
    """A git repository to check out as the workspace."""
    sandbox: SandboxConfig | None = None
    """The computer, which starts only when a tool needs it."""


class Warning(Model):
    """Something that a checkout, a diff or a push lacks."""

    code: str
    """A stable name for the cause, such as `files_left_out`."""
    message: str
    """One line that names what is missing and says why."""


class Pushed(Model):
    """What was pushed."""

    commit: str
    """The branch's new head."""
    warnings: list[Warning] = []
    """The work that is not in the branch."""


class SandboxInfo(Model):
    """What may be shown about a sandbox."""

    id: str
    """Its id."""
    kind: str
    """Where it runs."""
    state: SandboxState | str
    """Its lifecycle state."""
    workspace: str
    """The path at which commands start."""
    created_at: datetime
    """When it was recorded."""
    expires_at: datetime | None
    """When it will be deleted unless it is used."""
    config: SandboxConfig
    """Its settings, without the values of `env`."""


class UnknownSandbox(Model):
    """A sandbox that this store neither uses nor deletes until a person says so."""

    id: str
    """Its id."""
    kind: str
    """Where it runs."""
    reason: UnknownReason | str
    """Why it is not this store's."""


class UnknownSandboxes(Model):
    """What a search for unknown sandboxes found."""

    data: list[UnknownSandbox]
    """The sandboxes, oldest first."""
    of_other_stores: int
    """How many were left out because they are those of other stores."""
    searched: list[str]
    """The kinds that were searched."""
    failures: list[str]
    """For each kind that could not be searched, the cause and the next step."""


class ExecOutput(Model):
    """What a command wrote, and how it ended. Bytes that are not UTF-8 are replaced."""

    stdout: str
    """Up to 1 MiB: its start and its end."""
    stderr: str
    """Likewise."""
    truncated: bool
    """Whether output was left out."""
    exit_code: int
    """128 and the signal's number if a signal ended it."""
    timed_out: bool
    """Whether `timeout_seconds` ended it."""
    interrupted: bool
    """Whether it was stopped from outside, as by a sleep."""
    elapsed_ms: int
    """How long it ran."""
    notes: list[str]
    """Limits that were hit and hosts that were refused, each with its setting."""


class ToolOutput(Model):
    """What to give the model."""

    output: str
    """At most 32 KiB."""
    is_error: bool
    """Whether the call failed; wrong input is such a failure too."""
    images: list[str]
    """Image files, in base64."""


class Written(Model):
    """The result of a write."""

    bytes: int
    """The file's size."""
    created: bool
    """False if a file was replaced."""


class Entry(Model):
    """A file, folder or link."""

    name: str
    """The last part of its path."""
    kind: EntryKind | str
    """What it is."""
    size: int
    """In bytes."""
    mode: int
    """Its permission bits."""
    modified: datetime
    """When it was last written."""


class Listing(Model):
    """Part of a folder."""

    data: list[Entry]
    """This part."""
    next: str | None
    """The cursor of the next part, if there is one."""
    truncated: bool
    """Whether the folder holds more than can be listed, in all parts together."""


class ProcessInfo(Model):
    """A background process, running or past."""

    id: str
    """Its id, unique in its sandbox."""
    command: str
    """Its command."""
    running: bool
    """Whether it still runs."""
    exit_code: int | None
    """Absent while it runs, and if the sandbox stopped before the code was known."""


class ProcessOutput(Model):
    """Part of a process's output: stdout and stderr, in the order written."""

    output: str
    """The text. Bytes that are not UTF-8 are replaced, and known secrets are masked."""
    offset: int
    """Where it starts. This is past the offset asked for if older output has been dropped."""
    next: int
    """The offset to ask for next."""
    total: int
    """How many bytes the process has written in all."""
    running: bool
    """Whether it still runs."""
    exit_code: int | None
    """Null while it runs, and if the sandbox stopped before the code was known."""


class Daemons(Model):
    """Programs that commands have left running."""

    commands: list[str]
    """Their command lines."""


class PortUrl(Model):
    """Where a port can be reached."""

    url: str
    """It needs no token, and answers while the sandbox is awake."""


class Prices(Model):
    """US dollars per million tokens."""

    input: float
    """Input that is neither read from the cache nor written to it."""
    output: float
    """Output, reasoning included."""
    cache_read: float
    """Input read from the cache."""
    cache_write: float
    """Input written to the cache."""


class ModelInfo(Model):
    """A model, as the catalog and the config describe it."""

    id: str
    """`provider/id`."""
    available: bool
    """Whether this backend has its provider's address and key, and the model has not ended."""
    ends: str | None
    """The day on which its provider stops serving it, such as `2026-12-15`, if one is announced."""
    context_window: int
    """Tokens of input and output together."""
    max_output: int
    """Tokens of one reply."""
    vision: bool
    """Whether it takes images."""
    efforts: list[Effort | str]
    """The levels of effort that it has."""
    prices: Prices | None
    """For prompts of ordinary length, if known."""


class Tool(Model):
    """A tool's definition, as a model gets it."""

    name: str
    """What the model calls it."""
    description: str
    """What it does, and when to use it."""
    input_schema: dict[str, Any]
    """The JSON Schema of its input."""


class McpServerInfo(Model):
    """An MCP server's tools and status."""

    name: str
    """What an agent's `mcp` calls it."""
    tools: list[ClientTool]
    """Its tools, as the model of a new session would see them."""
    warnings: list[str]
    """Problems that do not prevent its use."""
    error: str | None
    """Why it can't be used now."""


class Health(Model):
    """The server is up."""

    status: str
    """Always `ok`."""
    version: str
    """Outboard's version."""


EVENT_TYPES: dict[str, type[Event]] = {
    "session.created": SessionCreatedEvent,
    "turn.started": TurnStartedEvent,
    "user.message": UserMessageEvent,
    "agent.message": AgentMessageEvent,
    "tool.started": ToolStartedEvent,
    "tool.approved": ToolApprovedEvent,
    "tool.waiting": ToolWaitingEvent,
    "tool.finished": ToolFinishedEvent,
    "turn.ended": TurnEndedEvent,
    "model.retrying": ModelRetryingEvent,
    "model.waiting": ModelWaitingEvent,
    "model.used": ModelUsedEvent,
    "mcp.state": McpStateEvent,
    "harness.restarted": HarnessRestartedEvent,
    "context.compacted": ContextCompactedEvent,
    "context.compaction_failed": ContextCompactionFailedEvent,
    "sandbox.state": SandboxStateEvent,
    "process.started": ProcessStartedEvent,
    "process.exited": ProcessExitedEvent,
    "warning": WarningEvent,
    "subagent.started": SubagentStartedEvent,
    "subagent.waiting": SubagentWaitingEvent,
    "subagent.finished": SubagentFinishedEvent,
}
