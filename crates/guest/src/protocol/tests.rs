use super::*;

fn requests() -> Vec<Request> {
    let text = String::from;
    let command =
        Command { cwd: Some(text("a")), env: vec![(text("b"), text("c"))], ..Command::shell("d") };
    let exec = Exec {
        stdin: Stdin::Bytes(vec![1]),
        timeout_ms: Some(2),
        live: true,
        ..Exec::new(command)
    };
    let (process, path) = (|| text("p"), || text("f"));
    vec![
        Request::Hello(Hello { lease: 3, env: Vec::new(), proxy: true }),
        Request::SetEnv(Vec::new()),
        Request::Shutdown { boot: text("b") },
        Request::Exec(exec),
        Request::Interrupt { operation: text("o") },
        Request::Release { operation: text("o") },
        Request::Spawn(Spawn::new(Command::argv(["e"]))),
        Request::Processes { watch: true },
        Request::Log(ReadLog {
            process: process(),
            channel: Channel::Stderr,
            from: Some(4),
            max_bytes: 5,
            follow: true,
        }),
        Request::Trim { process: process(), offset: 6 },
        Request::Input { process: process(), bytes: vec![7], close: true },
        Request::Stop { process: process() },
        Request::Acknowledge { process: process() },
        Request::Read { path: path(), offset: 8, length: Some(9) },
        Request::Write { path: path(), mode: Some(10) },
        Request::Edit(Edit { path: path(), old: text("g"), new: text("h"), all: true }),
        Request::Save(Save { path: path(), text: text("t") }),
        Request::Lines(ReadLines {
            path: path(),
            first: 11,
            limit: 12,
            max_bytes: 13,
            max_line_bytes: 14,
        }),
        Request::Stat { path: path() },
        Request::MakeDir { path: path() },
        Request::Remove { path: path(), recursive: true },
        Request::List { path: path(), limit: 15 },
        Request::Grep(Grep { pattern: text("i"), path: Some(path()), glob: None, limit: 16 }),
        Request::Glob(Glob { pattern: text("j"), limit: 17 }),
        Request::Pack { root: Root::Home, without: vec![path()] },
        Request::Unpack(Root::Folder(path())),
        Request::Connect { port: 18 },
        Request::Busy,
        Request::ConfigureGit(vec![GitFile { name: path(), bytes: vec![19] }]),
        Request::Leftovers { boot: text("b") },
        Request::Forward(vec![Some(20), None]),
        Request::Credentials(FindCredentials { mounts: vec![path()], known: 19 }),
        Request::Active,
        Request::LimitDisk(Some(21)),
    ]
}

fn replies() -> Vec<Reply> {
    let text = String::from;
    let spill = Some(Spill { path: text("f"), bytes: 1, complete: true });
    let stdout = Captured { head: vec![2], tail: vec![3], dropped: 4, spill };
    let caps = Caps { memory: true, pids: false };
    let ending = ExitReason::Interrupted;
    let entry = Entry { name: text("f"), kind: EntryKind::Other, size: 5, mode: 6, modified_ms: 7 };
    let process = Process {
        id: text("p"),
        command: text("a"),
        owner: None,
        keeps_awake: true,
        exit_code: Some(8),
        stopped: false,
        caps,
        acknowledged: true,
    };
    let lines = vec![Line { text: text("b"), cut: 9 }];
    vec![
        Reply::Fault(Fault::new(FaultKind::Other, "c")),
        Reply::Done,
        Reply::Welcome(Welcome {
            boot: text("b"),
            workspace: text("w"),
            home: text("h"),
            shell: None,
            gateway_port: 10,
            operations: vec![text("o")],
        }),
        Reply::Output(Channel::Stdout, vec![11]),
        Reply::Exited(Outcome {
            exit_code: 12,
            ending,
            stdout,
            caps,
            elapsed_ms: 13,
            ..Outcome::default()
        }),
        Reply::Process(process),
        Reply::Processes(Vec::new()),
        Reply::Log(Log { offset: 14, bytes: vec![15], total: 16, exit_code: None }),
        Reply::Chunk(vec![17]),
        Reply::Written(Written { bytes: 18, created: true }),
        Reply::Edited(Edited { replacements: 19, line: 20 }),
        Reply::Saved(Saved { bytes: 24, encoding: Some(text("e")), ..Saved::default() }),
        Reply::Lines(Lines { lines, more: true, total: Some(21), size: 22, ..Lines::default() }),
        Reply::Entry(entry),
        Reply::Listing(Found { items: Vec::new(), truncated: true, skipped: Vec::new() }),
        Reply::Matches(Found {
            items: vec![Match { path: text("f"), line: 23, text: text("d"), encoding: None }],
            truncated: false,
            skipped: vec![Skipped { reason: SkipReason::Link, count: 25, paths: vec![text("l")] }],
        }),
        Reply::Paths(Found { items: vec![text("f")], truncated: false, skipped: Vec::new() }),
        Reply::Busy(true),
        Reply::Leftovers(Leftovers { daemons: vec![text("a")], files: vec![text("f")] }),
        Reply::Credentials(Credentials {
            digest: 24,
            files: vec![CredentialFile { name: text("f"), bytes: vec![25] }],
        }),
        Reply::DiskLimit(DiskLimit::Cap(26)),
    ]
}

fn in_hex(message: impl Serialize) -> String {
    postcard::to_stdvec(&message).unwrap().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Guests that are running at an upgrade speak what `encodings.txt` holds: add lines, or raise the version.
#[test]
fn messages_keep_their_encodings_within_a_version() {
    let op_id = Some(OperationId { operation: "o".into(), boot: "b".into() });
    let mut lines =
        vec![format!("version {VERSION}"), in_hex(Call { op_id, request: Request::Busy })];
    lines.extend(requests().into_iter().map(in_hex).chain(replies().into_iter().map(in_hex)));
    let now = lines.join("\n");
    assert!(now == include_str!("encodings.txt").trim_end(), "they are now:\n{now}\n");
}
