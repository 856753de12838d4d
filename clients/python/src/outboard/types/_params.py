# Generated from docs/openapi.json by scripts/generate.py. Do not edit.
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict

WaitingOn = Literal["approval", "client"]
"""What a waiting call needs."""

EndReason = Literal["done", "cancelled", "limit", "error"]
"""Why a turn ended."""

SandboxState = Literal["none", "starting", "awake", "asleep", "lost"]
"""A sandbox's lifecycle state."""

DeltaKind = Literal["text", "reasoning", "output"]
"""Where a `Delta` belongs."""

SessionStatus = Literal["idle", "running", "waiting", "failed"]
"""What a session is doing."""

Effort = Literal["none", "low", "medium", "high", "xhigh", "max"]
"""How hard a model thinks. A model that lacks a level gets the nearest one that it has."""

Harness = Literal["native", "claude-code", "codex", "fx"]
"""The loop that runs an agent."""

ToolGroup = Literal["shell", "files", "processes", "subagents", "browser"]
"""A group of built-in tools."""

Approval = Literal["allow", "ask", "deny"]
"""Whether a call may run."""

Vision = Literal["describe", "direct"]
"""How the browser's screenshots and images reach the model. Either way they are kept as attachments."""

UnknownReason = Literal["no_record", "copied_store", "other_store"]
"""Why a sandbox is not this store's."""

EntryKind = Literal["file", "directory", "symlink", "other"]
"""What an `Entry` is."""

WhenBusy = Literal["steer", "queue", "reject"]
"""What becomes of a message that arrives during a turn."""


class SessionUpdateLimitsParams(TypedDict, total=False):
    """Limits to set; null removes one."""

    steps_per_turn: int | None
    """Model calls in one turn; null for the default of 500."""
    seconds_per_turn: int | None
    """Seconds in one turn; null for no limit."""
    usd_per_session: float | None
    """US dollars for the session and its subagents; null for no budget."""
    retry_seconds: int | None
    """How long a provider's transient errors are retried; null for the default of 1800."""


class SessionUpdateRepoParams(TypedDict, total=False):
    token: Required[str]
    """A new token."""


class NetworkParams(TypedDict, total=False):
    """Only these hosts, written like `example.com`, `*.github.com` or `db.internal:8080`."""

    allow: Required[Sequence[str]]


class SandboxUpdateParams(TypedDict, total=False):
    """Changes to a sandbox. What is not mentioned stays as it is."""

    env: Mapping[str, str | None] | None
    """Variables to set for later commands; null removes one."""
    git_writable: bool | None
    """Whether later commands may change `.git` in `dir`. A sandbox that is awake restarts before the next one."""
    disk_mb: int | None
    """Cap in MiB on all that it writes outside `dir`; 0 is uncapped. It applies at once."""
    memory_mb: int | None
    """Memory cap in MiB; 0 is uncapped."""
    pids: int | None
    """Cap on processes and threads; 0 is uncapped."""
    cpus: float | None
    """CPU cap in cores; 0 is uncapped."""
    network: Literal["web"] | Literal["none"] | NetworkParams | Literal["direct"] | None
    """What it may reach. It applies at once, and open connections break."""
    idle_seconds: int | None
    """Sleep after so long with nothing to do."""


class SessionUpdateParams(TypedDict, total=False):
    """Changes to a session."""

    title: str | None
    """A new title."""
    metadata: Mapping[str, str | None] | None
    """Labels to set; null removes one."""
    limits: SessionUpdateLimitsParams | None
    """Limits to set; null removes one."""
    approval: Mapping[str, Approval] | None
    """Rules to set. They apply to waiting calls too."""
    repo: SessionUpdateRepoParams | None
    sandbox: SandboxUpdateParams | None


MountParams = TypedDict("MountParams", {"from": Required[os.PathLike[str] | str], "to": Required[str]}, total=False)
"""A host folder that the sandbox may read."""


class SandboxConfigParams(TypedDict, total=False):
    """A sandbox's settings. All are optional, and the defaults are hardened."""

    kind: str | None
    """Where it runs. Default: `local` on Linux, `docker` elsewhere."""
    image: str | None
    """A Docker or Kubernetes image, or an E2B template."""
    network: Literal["web"] | Literal["none"] | NetworkParams | Literal["direct"] | None
    """What it may reach. Default: `web`."""
    memory_mb: int | None
    """Memory cap in MiB; 0 is uncapped. Default: 512, or 4096 for work on a project."""
    pids: int | None
    """Cap on processes and threads; 0 is uncapped. Default: 256, or 2048 for work on a project."""
    cpus: float | None
    """CPU cap in cores; 0 is uncapped. Default: 1, or up to 4 for work on a project."""
    disk_mb: int | None
    """Cap in MiB on all that it writes outside `dir`; 0 is uncapped. Default: 10240."""
    hardened: bool | None
    """No root, no capabilities, no new privileges, a read-only root and the caps. Default: true."""
    user: str | None
    """Who commands run as, such as `root` or `1000:1000`. Default: an unprivileged user."""
    capabilities: bool | Sequence[str] | None
    """Linux capabilities to keep. Default: none."""
    no_new_privileges: bool | None
    """Whether setuid programs gain no privileges. Default: true."""
    read_only: bool | None
    """Whether all but the workspace, the home folder and `/tmp` is read-only. Default: true."""
    idle_seconds: int | None
    """Sleep after so long with nothing to do. Default: 60."""
    max_awake_seconds: int | None
    """Sleep after so long awake, although background processes run. Default: 86400."""
    delete_after_seconds: int | None
    """Delete after so long unused. Default: never."""
    env: Mapping[str, str]
    """Variables for every command. Their values are never shown."""
    mounts: Sequence[MountParams]
    """Host folders to show, read-only."""
    setup: str | None
    """A command that runs once, before the first use."""
    dir: os.PathLike[str] | str | None
    """A host folder as the workspace. It also appears at its own path, where commands start."""
    git_writable: bool | None
    """Whether `.git` in `dir` may be changed, apart from its settings and hooks. Default: false."""
    toolchains: bool | None
    """Whether the user's rustup, nvm, pyenv and the like are shown, read-only. Default: on with a local `dir`."""
    browser: bool | None
    """Whether it is made for the browser tools: 1024 MB, and the default `image` with a browser. Default: false."""
    port_bind: str | None
    """The address on which port URLs listen. Default: 127.0.0.1."""


class UnknownFilterParams(TypedDict, total=False):
    """Where to look for unknown sandboxes."""

    kind: str | None
    """Only this kind. Default: those that the data folder has used, or that the settings name."""
    other_stores: bool
    """Also the sandboxes of other stores, which may be in use. Default: false."""


class NewAttachmentParams(TypedDict, total=False):
    """A PNG, JPEG, GIF or WebP file."""

    data: Required[str]
    """Its bytes in base64, or a `data:` URL."""
    media_type: str | None
    """It must be an image's type; which one is read from the bytes."""


class NewMessageParams(TypedDict, total=False):
    """A user's message. It needs text or an attachment."""

    text: str | None
    """Sent to the model unchanged. At most 4 MiB."""
    attachments: Sequence[NewAttachmentParams] | None
    """At most 20 images, of 20 MiB each. Large ones are shrunk."""
    when_busy: WhenBusy | None
    """What happens if a turn is open; `steer` by default."""
    model: str | None
    """The model from this message on."""
    effort: Effort | None
    """The effort from this message on."""


class ClientToolParams(TypedDict, total=False):
    """A tool that the caller carries out."""

    name: Required[str]
    """Letters, digits, `_` and `-`; at most 64."""
    description: Required[str]
    """What it does, and when to use it."""
    input_schema: Required[Mapping[str, Any]]
    """The JSON Schema of its input."""


class LimitsParams(TypedDict, total=False):
    """When a turn must stop. It then ends with the reason `limit`, and the session can go on."""

    steps_per_turn: int | None
    """Model calls in one turn; 500 by default."""
    seconds_per_turn: int | None
    """Seconds in one turn, not counting those in which it only waits for an approval or a client's result."""
    usd_per_session: float | None
    """US dollars for the session and its subagents. Each model call's cost is reserved before it is sent."""
    retry_seconds: int | None
    """How long a model call is retried after transient errors; 1800 by default. The turn then ends with the
    provider's error.
    """


class RepoParams(TypedDict, total=False):
    """A git repository to check out in the workspace."""

    url: Required[str]
    """An HTTPS, HTTP or SSH URL, or a path on the backend. Credentials in it are treated as `token`."""
    ref: str | None
    """A branch, tag or commit. The default is the repository's default branch."""
    token: str | None
    """A token, or `user:password`, for HTTP(S). It is write-only and never reaches the sandbox."""
    author: str | None
    """Who the agent's commits are by, as `Name <email>`."""


class SessionSettingsParams(TypedDict, total=False):
    agent: str | None
    """The name of a configured agent to start from."""
    message: str | NewMessageParams | None
    """The first message. This is quicker than sending it afterwards."""
    title: str | None
    """At most 1024 bytes. By default, the start of the message."""
    metadata: Mapping[str, str] | None
    """Labels to list by: at most 64, with keys of 128 bytes and values of 4096."""
    model: str | None
    """`provider/id`. By default, the best model of the first provider whose key is set."""
    effort: Effort | None
    """How hard the model thinks."""
    instructions: str | None
    """Added to the system prompt."""
    harness: Harness | None
    """Which loop runs the agent."""
    client_tools: Sequence[ClientToolParams] | None
    """Tools that the caller carries out: a call waits until its result is posted."""
    mcp: Sequence[str] | None
    """The configured MCP servers whose tools it has."""
    approval: Mapping[str, Approval] | None
    """What may run, by tool, group, MCP server or `*`. The most specific rule wins."""
    context_window: int | None
    """Tokens of context to use, in place of the catalog's figure."""
    vision_model: str | None
    """The model that describes the browser's images. By default `OUTBOARD_VISION_MODEL`, else the session's own."""
    vision: Vision | None
    """Whether those images are described, which is the default, or shown to the model itself."""
    limits: LimitsParams | None
    """When a turn must stop."""
    repo: RepoParams | None
    """A git repository to check out as the workspace."""
    sandbox: SandboxConfigParams | None
    """The computer, which starts only when a tool needs it."""


class MessageSettingsParams(TypedDict, total=False):
    when_busy: WhenBusy | None
    """What happens if a turn is open; `steer` by default."""
    model: str | None
    """The model from this message on."""
    effort: Effort | None
    """The effort from this message on."""
