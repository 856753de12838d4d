//! The functions that a module may import.

use wasmi::{FuncType, ValType};

/// `fx_http_request` has the most.
pub(crate) const MAX_PARAMETERS: usize = 11;
pub(crate) const NO_SUCH_FILE: i32 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Import {
    Wasi(Wasi),
    Fx(Fx),
    /// It does nothing, and returns this.
    Stub(i32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wasi {
    Arguments,
    ArgumentSizes,
    Variables,
    VariableSizes,
    Time,
    Random,
    Read,
    Write,
    Poll,
    Exit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fx {
    StreamOpen,
    StreamStatus,
    StreamNext,
    StreamClose,
    Request,
    SessionLoad,
    SessionCommit,
    ToolCall,
    JournalFlush,
    SteeringTake,
    SteeringState,
    AttachmentSize,
    AttachmentTake,
    AttachmentPut,
}

impl Import {
    /// Signatures move between versions of fx, so each is defined with the type that the module declares.
    pub(crate) fn find(module: &str, name: &str, ty: &FuncType) -> Option<Self> {
        let (parameters, results) = (ty.params(), ty.results());
        let is_plain = parameters.len() <= MAX_PARAMETERS
            && parameters.iter().all(|ty| matches!(ty, ValType::I32 | ValType::I64))
            && matches!(results, [] | [ValType::I32]);
        match module {
            "wasi_snapshot_preview1" if is_plain => Self::of_wasi(name, parameters.len()),
            "fx" if is_plain => Self::of_fx(name.strip_prefix("fx_")?, parameters.len()),
            _ => None,
        }
    }

    fn of_wasi(name: &str, parameters: usize) -> Option<Self> {
        const NOT_SUPPORTED: i32 = 52;
        let (import, wanted) = match name {
            "args_get" => (Wasi::Arguments, 2),
            "args_sizes_get" => (Wasi::ArgumentSizes, 2),
            "environ_get" => (Wasi::Variables, 2),
            "environ_sizes_get" => (Wasi::VariableSizes, 2),
            "clock_time_get" => (Wasi::Time, 3),
            "random_get" => (Wasi::Random, 2),
            "fd_read" => (Wasi::Read, 4),
            "fd_write" => (Wasi::Write, 4),
            "poll_oneoff" => (Wasi::Poll, 4),
            "proc_exit" => (Wasi::Exit, 1),
            "fd_prestat_get" => return Some(Self::Stub(NO_SUCH_FILE)),
            "sched_yield" => return Some(Self::Stub(0)),
            _ => {
                let is_wasi = in_family(name, &["clock_", "fd_", "path_", "proc_", "sock_"]);
                return is_wasi.then_some(Self::Stub(NOT_SUPPORTED));
            }
        };
        (parameters == wanted).then_some(Self::Wasi(import))
    }

    fn of_fx(name: &str, parameters: usize) -> Option<Self> {
        const ABSENT: &[&str] = &["config_", "oauth_session_", "prompt_history_", "workspace_"];
        Some(match (name, parameters) {
            ("http_stream_open", 8) => Self::Fx(Fx::StreamOpen),
            ("http_stream_status", 2) => Self::Fx(Fx::StreamStatus),
            ("http_stream_next", 3) => Self::Fx(Fx::StreamNext),
            ("http_stream_close", 1) => Self::Fx(Fx::StreamClose),
            ("http_request", 11) => Self::Fx(Fx::Request),
            ("session_load", 7) => Self::Fx(Fx::SessionLoad),
            ("session_commit", 9) => Self::Fx(Fx::SessionCommit),
            ("host_tool_call", 7 | 9) => Self::Fx(Fx::ToolCall),
            ("journal_flush", 0) => Self::Fx(Fx::JournalFlush),
            ("steering_take", 2) => Self::Fx(Fx::SteeringTake),
            ("steering_state", 0) => Self::Fx(Fx::SteeringState),
            ("attachment_size", 1) => Self::Fx(Fx::AttachmentSize),
            ("attachment_take", 3) => Self::Fx(Fx::AttachmentTake),
            ("attachment_put", 2) => Self::Fx(Fx::AttachmentPut),
            ("steering_close" | "steering_yield" | "take_inputs", 0)
            | ("host_tool_result_release", 0) => Self::Stub(0),
            ("http_stream_retry_after", 1)
            | ("session_list" | "session_remove" | "open_url" | "clipboard_copy", 2)
            | ("host_tool_result_read", 3) => Self::Stub(-1),
            _ if in_family(name, ABSENT) && name.ends_with("_available") => Self::Stub(0),
            _ if in_family(name, ABSENT) => Self::Stub(-1),
            _ => return None,
        })
    }
}

fn in_family(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}
