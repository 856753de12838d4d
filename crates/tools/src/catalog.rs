//! What the model reads about each tool. This text is sent with every request, as part of its cached prefix.

use crate::input::Kind::{Flag, Integer, Name, Offset, Text};
use crate::input::{Parameter, optional, required};
use crate::tool::{Action, SandboxTool};

const PATH: Parameter = required("path", Name, "Absolute, or relative to the workspace");
const COMMAND: Parameter = required("command", Name, "");
const PROCESS: Parameter = required("id", Name, "From spawn or process_list");

pub(crate) static TOOLS: [SandboxTool; 12] = [
    SandboxTool {
        name: "exec",
        description: "Run a shell command in the sandbox and return its output and exit code. Each call gets a new \
                      shell, so cd and variables do not carry over. Nothing can answer a prompt. Long output is cut \
                      in the middle.",
        parameters: &[
            COMMAND,
            optional("timeout_seconds", Integer(1, 86_400), "Default 120"),
            optional("cwd", Name, "Folder to run in. Default: the workspace"),
        ],
        action: Action::Exec,
    },
    SandboxTool {
        name: "read_file",
        description: "Read a text file, view an image or list a folder. Each line of text comes after its number and \
                      a tab, which are not part of the file.",
        parameters: &[
            PATH,
            optional("offset", Integer(0, u32::MAX), "First line to read. Default 1"),
            optional("limit", Integer(1, u32::MAX), "How many lines. Default 2000"),
        ],
        action: Action::ReadFile,
    },
    SandboxTool {
        name: "write_file",
        description: "Create a file, or replace all of its content. Missing folders are made. To change part of a \
                      file, use edit_file.",
        parameters: &[PATH, required("content", Text, "")],
        action: Action::WriteFile,
    },
    SandboxTool {
        name: "edit_file",
        description: "Replace text in a file. Read the file first. `old` must match exactly one place, so include \
                      enough lines around the change.",
        parameters: &[
            PATH,
            required(
                "old",
                Text,
                "Exact text to replace, with its indentation, without line numbers",
            ),
            required("new", Text, "Text to put in its place"),
            optional("all", Flag, "Replace every match"),
        ],
        action: Action::EditFile,
    },
    SandboxTool {
        name: "grep",
        description: "Search the content of files. Returns path:line:text for each matching line. Skips git-ignored \
                      files, unless they are given as path.",
        parameters: &[
            required("pattern", Name, "Regular expression. Start with (?i) to ignore case"),
            optional("path", Name, "File or folder to search. Default: the workspace"),
            optional("glob", Name, "Only files that match, such as *.py"),
        ],
        action: Action::Grep,
    },
    SandboxTool {
        name: "glob",
        description: "Find files by name. Skips git-ignored files.",
        parameters: &[required("pattern", Name, "Such as *.md (at any depth) or src/**/*.rs")],
        action: Action::Glob,
    },
    SandboxTool {
        name: "spawn",
        description: "Start a shell command in the background and return its process id. Use it for servers, \
                      watchers and anything else that keeps running. Do not add &.",
        parameters: &[COMMAND],
        action: Action::Spawn,
    },
    SandboxTool {
        name: "process_list",
        description: "List the processes started with spawn, and whether each still runs.",
        parameters: &[],
        action: Action::ProcessList,
    },
    SandboxTool {
        name: "process_output",
        description: "Read the latest output of a background process, and whether it still runs.",
        parameters: &[
            PROCESS,
            optional("offset", Offset, "From an earlier result, to get only what is new"),
        ],
        action: Action::ProcessOutput,
    },
    SandboxTool {
        name: "process_input",
        description: "Send text to the standard input of a background process.",
        parameters: &[PROCESS, required("text", Text, "End with a newline to enter a line")],
        action: Action::ProcessInput,
    },
    SandboxTool {
        name: "process_stop",
        description: "Stop a background process and its children.",
        parameters: &[PROCESS],
        action: Action::ProcessStop,
    },
    SandboxTool {
        name: "port_url",
        description: "Get a URL at which the user can reach a server that runs in the sandbox. Inside the sandbox, \
                      use localhost instead.",
        parameters: &[required("port", Integer(1, 65_535), "")],
        action: Action::PortUrl,
    },
];
