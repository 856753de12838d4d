//! The host, against modules that are broken or hostile.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use outboard_harness_fx::wasm::{Error, Job, Limits, Module, Persistence};
use tokio::sync::mpsc;

const SHORT: Duration = Duration::from_millis(50);
const NEVER: Duration = Duration::from_secs(600);
const LIMITS: Limits = Limits { memory: 1 << 20, computing: NEVER, stalling: NEVER };

const WASI: &str = r#"
    (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "clock_time_get" (func $time (param i32 i64 i32) (result i32)))
    (import "wasi_snapshot_preview1" "environ_get" (func $env (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_prestat_get" (func $folder (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "path_open"
        (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
    (import "fx" "fx_http_stream_open"
        (func $ask (param i32 i32 i32 i32 i32 i32 i32 i32) (result i32)))
    (import "fx" "fx_http_request"
        (func $fetch (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32) (result i32)))"#;

fn load(imports: &str, body: &str, limits: Limits) -> Result<Module, Error> {
    let source = format!(
        r#"(module {imports} (memory (export "memory") 1) (table 1 funcref)
            (data (i32.const 4096) "https://gateway.invalid/secrets/models")
            (func $start (export "_start") {body}))"#
    );
    Module::load(&wat::parse_str(source).unwrap(), limits)
}

async fn error_of(body: &str, limits: Limits) -> Error {
    let (module, (host_calls, _receiver)) = (load(WASI, body, limits).unwrap(), mpsc::channel(1));
    module.run(Job::default(), host_calls).await.unwrap_err().cause
}

/// A call whose arguments are all 32-bit constants.
fn call(function: &str, arguments: &[i32]) -> String {
    let arguments: Vec<_> = arguments.iter().map(|value| format!("(i32.const {value})")).collect();
    format!("(call ${function} {})", arguments.join(" "))
}

/// Puts one buffer in a list at address 0, and reads or writes it.
fn transfer(function: &str, fd: i32, at: i32, length: i32) -> String {
    format!(
        "(i32.store (i32.const 0) (i32.const {at})) (i32.store (i32.const 4) (i32.const {length}))
         (drop {})",
        call(function, &[fd, 0, 1, 8])
    )
}

#[test]
fn what_is_no_module_of_fx_is_refused_with_the_cause() {
    let refusal = |loaded: Result<Module, Error>| loaded.err().unwrap().to_string();
    for (bytes, cause) in [
        (&b""[..], "is not WebAssembly"),
        (b"<html>404</html>", "is not WebAssembly"),
        (b"\0asm\x01\0\0\0\x01\x7f", "is not valid"),
        (b"\0asm\x01\0\0\0", "must export `_start` and `memory`"),
    ] {
        assert!(refusal(Module::load(bytes, LIMITS)).contains(cause), "{cause}");
    }
    for (imports, cause) in [
        (r#"(import "fx" "fx_teleport" (func))"#, "unknown imports: fx.fx_teleport"),
        (r#"(import "env" "system" (func (param i32)))"#, "env.system"),
        (r#"(import "fx" "fx_journal_flush" (global i32))"#, "fx.fx_journal_flush"),
        (r#"(import "fx" "fx_journal_flush" (func (result f64)))"#, "fx.fx_journal_flush"),
        (r#"(import "fx" "fx_host_tool_call" (func (param i32)))"#, "with 1 parameters"),
        ("(start $start)", "is not valid"),
    ] {
        assert!(refusal(load(imports, "", LIMITS)).contains(cause), "{cause}");
    }
}

#[test]
fn the_imports_show_the_generation() {
    let tool = |count| {
        let parameters = "i32 ".repeat(count);
        format!(r#"(import "fx" "fx_host_tool_call" (func (param {parameters}) (result i32)))"#)
    };
    let latest = r#"(import "fx" "fx_journal_flush" (func (result i32)))
        (import "fx" "fx_take_inputs" (func (result i32)))
        (import "fx" "fx_steering_take" (func (param i32 i32) (result i32)))"#;
    for (imports, expected) in [
        (WASI.to_owned(), (false, false, Persistence::Document)),
        (tool(7), (true, false, Persistence::Checkpoint)),
        (tool(9) + latest, (true, true, Persistence::Journal)),
    ] {
        let found = load(&imports, "", LIMITS).unwrap().abilities;
        assert_eq!((found.tools, found.steering, found.persistence), expected);
    }
}

#[tokio::test]
async fn a_module_that_breaks_is_stopped_with_the_cause() {
    let forever = |body: &str| format!("(loop {body} (br 0))");
    for (body, cause) in [
        (String::new(), "exited before it had answered"),
        (call("exit", &[7]), "with code 7"),
        (transfer("write", 2, 4096, 5) + "unreachable", "executed (https)"),
        ("(call $start)".into(), "trapped"),
        (forever("(drop (memory.grow (i32.const 1)))"), "more than 1 MiB"),
        (forever("(drop (table.grow (ref.null func) (i32.const 600000)))"), "more than 1 MiB"),
        (forever(&transfer("read", 0, 64, 1000)), "left a request unanswered"),
        (transfer("write", 1, 65_000, 1000), "outside its memory"),
        (format!("(drop {})", call("ask", &[0, 0, 0, 0, 0, 0, 0, 40 << 20])), "over 32 MiB"),
        (transfer("read", 0, -1, -1), "outside its memory"),
        (format!("(drop {})", call("env", &[-2, -2])), "outside its memory"),
        (format!("(drop {})", call("poll", &[65_530, 0, -1, 0])), "outside its memory"),
    ] {
        let found = error_of(&body, LIMITS).await.to_string();
        assert!(found.contains(cause), "{body}: {found}");
    }
}

#[tokio::test]
async fn an_endless_loop_is_stopped_and_lets_other_tasks_of_its_thread_run() {
    let turns = AtomicUsize::new(0);
    let neighbour = async {
        loop {
            turns.fetch_add(1, Ordering::Relaxed);
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        () = neighbour => unreachable!(),
        error_of = error_of("(loop (br 0))", LIMITS) => panic!("{error_of}"),
        () = async { while turns.load(Ordering::Relaxed) < 5 { tokio::task::yield_now().await } } => {}
    }
    let limits = Limits { computing: SHORT, ..LIMITS };
    assert_eq!(error_of("(loop (br 0))", limits).await, Error::Computing(SHORT));
}

#[tokio::test]
async fn calls_and_sleeps_that_lead_nowhere_do_not_keep_a_module_going() {
    let limits = Limits { stalling: SHORT, ..LIMITS };
    let sleep = |nanoseconds: i64| {
        let poll = call("poll", &[0, 64, 1, 128]);
        format!("(i64.store (i32.const 24) (i64.const {nanoseconds})) (drop {poll})")
    };
    let clock = "(drop (call $time (i32.const 0) (i64.const 0) (i32.const 0)))".to_owned();
    for body in [clock, sleep(1_000_000), sleep(-1)] {
        assert_eq!(error_of(&format!("(loop {body} (br 0))"), limits).await, Error::Stalled(SHORT));
    }
}

#[tokio::test]
async fn a_module_gets_no_file_no_address_and_no_variable_of_ours() {
    let open =
        "(call $open (i32.const 3) (i32.const 0) (i32.const 4096) (i32.const 5) (i32.const 0)
                (i64.const -1) (i64.const -1) (i32.const 0) (i32.const 0))";
    let status_of = |url_length| {
        let fetch = call("fetch", &[0, 0, 4096, url_length, 0, 0, 0, 0, 16, 64, 1000]);
        format!("(block (result i32) (drop {fetch}) (i32.load16_u (i32.const 16)))")
    };
    for (value, code) in [
        (call("folder", &[3, 0]), 8),
        (open.into(), 52),
        (status_of(31), 404),
        (status_of(38), 200),
    ] {
        let expected = Error::Exited(format!(", with code {code}"));
        assert_eq!(error_of(&format!("(call $exit {value})"), LIMITS).await, expected);
    }
    let show = format!("(drop {}) {}", call("env", &[16, 64]), transfer("write", 2, 64, 300));
    let shown = error_of(&show, LIMITS).await.to_string();
    let variables: Vec<_> = shown.split(['(', ' ']).filter(|word| word.contains('=')).collect();
    assert_eq!(
        variables,
        ["AI_GATEWAY_API_KEY=none", "FX_MODEL=outboard/model", "FX_MAX_AGENT_STEPS=1000000"]
    );
}
