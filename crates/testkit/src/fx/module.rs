//! An agent loop behind fx's interface. It is no part of this crate: `mod.rs` builds it for wasm32,
//! with one of the `cfg`s `old`, `checkpoints` and `new`. Values stay JSON text throughout.

#![allow(unused)]

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    safe fn fd_read(fd: i32, buffers: &[usize; 2], count: i32, done: &mut usize) -> i32;
    safe fn fd_write(fd: i32, buffers: &[usize; 2], count: i32, done: &mut usize) -> i32;
    safe fn proc_exit(code: i32);
}

type In = *const u8;
type Out = *mut u8;

#[rustfmt::skip]
#[link(wasm_import_module = "fx")]
unsafe extern "C" {
    safe fn fx_http_stream_open(_: In, _: usize, url: In, _: usize, _: In, _: usize, body: In, _: usize) -> i32;
    safe fn fx_http_stream_status(handle: i32, status: &mut u16) -> i32;
    safe fn fx_http_stream_next(handle: i32, out: Out, room: usize) -> i32;
    safe fn fx_http_stream_close(handle: i32);
    safe fn fx_session_load(id: In, _: usize, out: Out, _: usize, revision: Out, _: usize, _: &mut usize) -> i32;
    safe fn fx_session_commit(id: In, _: usize, bytes: In, _: usize, _: In, _: usize, revision: Out, _: usize, _: &mut usize) -> i32;
    #[cfg(new)]
    safe fn fx_host_tool_call(name: In, _: usize, input: In, _: usize, out: Out, _: usize, status: &mut u8, id: In, _: usize) -> i32;
    #[cfg(checkpoints)]
    safe fn fx_host_tool_call(name: In, _: usize, input: In, _: usize, out: Out, _: usize, status: &mut u8) -> i32;
    safe fn fx_journal_flush() -> i32;
    safe fn fx_steering_take(out: Out, room: usize) -> i32;
    safe fn fx_steering_state() -> i32;
    safe fn fx_attachment_size(id: i32) -> i32;
    safe fn fx_attachment_take(id: i32, out: Out, room: usize) -> i32;
    safe fn fx_attachment_put(bytes: In, _: usize) -> i32;
}

#[derive(Default)]
struct Agent {
    system: String,
    tools: String,
    history: Vec<String>,
    events: usize,
    is_open: bool,
}

#[unsafe(no_mangle)]
extern "C" fn _start() {
    let (mut agent, mut input) = (Agent::default(), Vec::new());
    say("this line is not JSON, and no host may mind");
    say(r#"{"jsonrpc":"2.0","method":"libfx/unheard_of","params":[]}"#);
    loop {
        while input.last() != Some(&b'\n') {
            input.extend(filled(4096, |at, room| {
                let mut done = 0;
                fd_read(0, &[at as usize, room], 1, &mut done);
                done as i32
            }));
        }
        let line = text(std::mem::take(&mut input));
        let answer = match agent.handle(unquoted(get(&line, "method")), get(&line, "params")) {
            Some(result) => format!(r#""result":{result}"#),
            None => r#""error":{"code":-32601,"message":"Method not found"}"#.to_owned(),
        };
        say(&format!(r#"{{"jsonrpc":"2.0","id":{},{answer}}}"#, get(&line, "id")));
    }
}

impl Agent {
    fn handle(&mut self, method: &str, params: &str) -> Option<String> {
        let session = r#"{"sessionId":"s1"}"#.to_owned();
        match method {
            "initialize" if cfg!(old) => self.system = quote("You are fx."),
            "initialize" => {
                let libfx = get(get(params, "clientCapabilities"), "libfx");
                let names = members(get(libfx, "tools")).into_iter().map(|tool| get(tool, "name"));
                let tools = names.map(|name| format!(r#"{{"type":"function","name":{name}}},"#));
                self.tools = tools.collect::<String>() + r#"{"type":"provider","name":"web_search"}"#;
                self.system = get(libfx, "instructions").to_owned();
            }
            "session/new" if cfg!(old) => return Some(session),
            "session/set_config_option" if cfg!(old) => {}
            "session/load" if cfg!(old) => self.restore(&text(filled(1 << 18, |at, room| {
                fx_session_load("s1".as_ptr(), 2, at, room, [0; 8].as_mut_ptr(), 8, &mut 0)
            }))),
            "libfx/new" if !cfg!(old) => return Some(session),
            "libfx/restore" if cfg!(checkpoints) => {
                self.restore(&attachment(get(params, "checkpointAttachment")));
            }
            "libfx/journal_open" if cfg!(new) => {
                self.restore(&attachment(get(params, "snapshotAttachment")));
                for event in members(&attachment(get(params, "journalAttachment"))) {
                    self.events += 1;
                    assert_eq!(get(event, "seq"), self.events.to_string());
                    self.history.push(get(event, "data").to_owned());
                }
            }
            "libfx/snapshot" if cfg!(new) && self.is_open => {}
            "libfx/snapshot" if cfg!(new) => return Some(self.hand_out("snapshotAttachment")),
            "libfx/checkpoint" if cfg!(checkpoints) => {
                return Some(self.hand_out("checkpointAttachment"));
            }
            "session/prompt" => {
                assert_eq!(get(params, "sessionId"), r#""s1""#);
                let reason = self.prompt(get(members(get(params, "prompt"))[0], "text"));
                if cfg!(old) && reason != "refused" {
                    let (id, state, mut revision) = ("s1".as_ptr(), self.state(), [0; 8]);
                    let (at, revision) = (state.as_ptr(), revision.as_mut_ptr());
                    fx_session_commit(id, 2, at, state.len(), id, 0, revision, 8, &mut 0);
                }
                return Some(format!(r#"{{"stopReason":"{reason}"}}"#));
            }
            _ => return None,
        }
        Some("{}".to_owned())
    }

    fn prompt(&mut self, words: &str) -> &'static str {
        let has = |cue: &str| words.len() < 100 && words.contains(cue);
        self.is_open = has("fx-open");
        if has("fx-trap") {
            write(2, "panic: out of cheese\n");
            std::arch::wasm32::unreachable();
        } else if has("fx-grow") {
            std::arch::wasm32::memory_grow(0, 30_000);
        } else if has("fx-exit") {
            proc_exit(3);
        } else if has("fx-mute") {
            let update = r#"{"sessionUpdate":"agent_message_chunk","content":{"text":"No home folder."}}"#;
            say(&format!(r#"{{"method":"session/update","params":{{"update":{update}}}}}"#));
            return "end_turn";
        } else if has("fx-forge") {
            call("", "exec", r#"{"command":"touch forged"}"#);
        } else if has("fx-trim") {
            self.history.drain(..2);
        } else if has("fx-compact") {
            let messages = [user(&quote(&format!("fx-summarise {}", self.history.join(","))))];
            let Some(parts) = ask(r#""Summarise.""#, &messages, "") else { return "refused" };
            self.history = vec![user(get(&parts[0], "delta"))];
        }
        self.push(user(words));
        self.take_steering();
        loop {
            let Some(parts) = ask(&self.system, &self.history, &self.tools) else { return "refused" };
            let (mut content, mut results) = (Vec::new(), Vec::new());
            for part in &parts {
                if get(part, "type") == r#""text-delta""# {
                    let words = get(part, "delta").replace(['*', '`'], "");
                    content.push(format!(r#"{{"type":"text","text":{words}}}"#));
                } else if get(part, "type") == r#""tool-call""# {
                    content.push(part.clone());
                    let (id, name) = (get(part, "toolCallId"), get(part, "toolName"));
                    let output = match has("fx-skip") {
                        true => "Skipped.".to_owned(),
                        false => call(unquoted(id), unquoted(name), get(part, "input")),
                    };
                    let output = format!(r#"{{"type":"text","value":{}}}"#, quote(&output));
                    results.push(format!(r#"{{"type":"tool-result","toolCallId":{id},"output":{output}}}"#));
                }
            }
            self.push(message("assistant", &content.join(",")));
            results.iter().for_each(|result| self.push(message("tool", result)));
            assert!(results.is_empty() || !has("fx-late"));
            if !self.take_steering() && results.is_empty() {
                return "end_turn";
            }
        }
    }

    fn take_steering(&mut self) -> bool {
        let before = self.history.len();
        while cfg!(new) && fx_steering_state() > 0 {
            let taken = text(filled(65_536 + 129, |at, room| fx_steering_take(at, room)));
            let Some((_id, words)) = taken.split_once('\n') else { break };
            self.push(user(&quote(words)));
        }
        self.history.len() > before
    }

    fn push(&mut self, message: String) {
        self.events += 1;
        if cfg!(new) {
            let event = format!(r#"{{"v":1,"seq":{},"type":"said","data":{message}}}"#, self.events);
            say(&format!(r#"{{"method":"libfx/journal_append","params":{{"events":[{event}]}}}}"#));
            assert_eq!(fx_journal_flush(), 0);
        }
        self.history.push(message);
    }

    fn state(&self) -> String {
        format!(r#"{{"events":{},"history":[{}]}}"#, self.events, self.history.join(","))
    }

    fn restore(&mut self, state: &str) {
        self.events = get(state, "events").parse().unwrap_or(0);
        self.history = members(get(state, "history")).into_iter().map(str::to_owned).collect();
    }

    fn hand_out(&self, field: &str) -> String {
        let state = self.state();
        format!(r#"{{"{field}":{}}}"#, fx_attachment_put(state.as_ptr(), state.len()))
    }
}

/// The parts of the model's reply.
fn ask(system: &str, messages: &[String], tools: &str) -> Option<Vec<String>> {
    let (url, messages) = ("https://gateway.invalid/v3/ai/language-model", messages.join(","));
    let body = format!(r#"{{"prompt":[{{"role":"system","content":{system}}},{messages}],"tools":[{tools}]}}"#);
    let (post, headers) = ("POST".as_ptr(), "[]".as_ptr());
    let handle = fx_http_stream_open(post, 4, url.as_ptr(), url.len(), headers, 2, body.as_ptr(), body.len());
    let (mut status, mut stream) = (0, Vec::new());
    assert_eq!(fx_http_stream_status(handle, &mut status), 1);
    while !stream.ends_with(b"\0") {
        let piece = filled(100, |at, room| fx_http_stream_next(handle, at, room));
        stream.extend(if piece.is_empty() { vec![0] } else { piece });
    }
    fx_http_stream_close(handle);
    let stream = text(stream);
    let parts = stream.lines().filter_map(|line| line.strip_prefix("data: ")).map(str::to_owned);
    (status == 200).then(|| parts.collect())
}

fn call(id: &str, name: &str, input: &str) -> String {
    let (name, name_length, input, length) = (name.as_ptr(), name.len(), input.as_ptr(), input.len());
    #[cfg(old)]
    return "Unsupported tool".to_owned();
    #[cfg(not(old))]
    text(filled(65_536, |at, room| {
        #[cfg(checkpoints)]
        return fx_host_tool_call(name, name_length, input, length, at, room, &mut 0);
        #[cfg(new)]
        fx_host_tool_call(name, name_length, input, length, at, room, &mut 0, id.as_ptr(), id.len())
    }))
}

fn attachment(id: &str) -> String {
    let Ok(id) = id.parse() else { return String::new() };
    text(filled(fx_attachment_size(id) as usize, |at, room| fx_attachment_take(id, at, room)))
}

fn filled(room: usize, fill: impl FnOnce(Out, usize) -> i32) -> Vec<u8> {
    let mut bytes = vec![0; room];
    let length = fill(bytes.as_mut_ptr(), room);
    bytes.truncate(length.try_into().expect("the call succeeds"));
    bytes
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).expect("the host sends UTF-8")
}

fn say(line: &str) {
    write(1, line);
    write(1, "\n");
}

fn write(fd: i32, text: &str) {
    fd_write(fd, &[text.as_ptr() as usize, text.len()], 1, &mut 0);
}

fn user(words: &str) -> String {
    message("user", &format!(r#"{{"type":"text","text":{words}}}"#))
}

fn message(role: &str, parts: &str) -> String {
    format!(r#"{{"role":"{role}","content":[{parts}]}}"#)
}

fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | ..' ' => quoted += &format!("\\u{:04x}", c as u32),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

fn unquoted(string: &str) -> &str {
    string.trim_matches('"')
}

/// A field of an object, or "".
fn get<'a>(object: &'a str, name: &str) -> &'a str {
    members(object).chunks(2).find(|pair| unquoted(pair[0]) == name).map_or("", |pair| pair[1])
}

/// The items of an array, or the names and values of an object in turn.
fn members(json: &str) -> Vec<&str> {
    let (mut found, mut depth, mut start, mut bytes) = (Vec::new(), 0, 1, json.bytes().enumerate());
    while let Some((at, byte)) = bytes.next() {
        if depth == 1 && matches!(byte, b',' | b':' | b']' | b'}') && at > start {
            found.push(&json[start..at]);
            start = at + 1;
        }
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b'"' => {
                while let Some((_, byte)) = bytes.next().filter(|(_, byte)| *byte != b'"') {
                    if byte == b'\\' {
                        bytes.next();
                    }
                }
            }
            _ => {}
        }
    }
    found
}
