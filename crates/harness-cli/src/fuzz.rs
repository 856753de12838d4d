//! Whatever a harness in a hostile sandbox may print.

use std::sync::LazyLock;

use outboard_engine::MessageRef;
use outboard_fuzz::Target;
use outboard_models::{Api, Block, Model, presets};
use serde_json::Value;

use crate::claude_code::ClaudeCode;
use crate::codex::Codex;
use crate::json::parse_object;
use crate::protocol::{Instruction, Launch, Parsed, Protocol, ProtocolState};

pub(crate) fn model(api: Api) -> &'static Model {
    static ALL: LazyLock<Vec<Model>> =
        LazyLock::new(|| presets().iter().map(|provider| provider.model("m")).collect());
    ALL.iter().find(|model| model.api == api).unwrap()
}

fn check(protocol: &dyn Protocol, output: &[u8]) {
    let model = model(Api::Messages);
    let launch = Launch { model, effort: None, instructions: "", session: "c" };
    let is_short = |text: &str| text.chars().count() <= 1000;
    let mut state = ProtocolState::default();
    for bytes in output.split(|byte| *byte == b'\n') {
        let Some(line) = parse_object(bytes) else { continue };
        // After a restart, the lines since the last checkpoint are read again from its state.
        let stored = serde_json::to_string(&state).unwrap();
        let mut restored: ProtocolState = serde_json::from_str(&stored).unwrap();
        let parsed = protocol.read(&mut state, &line);
        assert_eq!((&protocol.read(&mut restored, &line), &restored), (&parsed, &state));
        assert!(state.thread.iter().chain(&state.turn).all(|id| is_short(id)));

        for parsed in parsed {
            match parsed {
                Parsed::Block(Block::Call(call)) => {
                    assert!(is_short(&call.wire_id) && is_short(&call.name));
                    assert!(serde_json::from_str::<Value>(&call.arguments).is_ok());
                }
                Parsed::CallFinished { wire_id, result } => {
                    assert!(is_short(&wire_id) && result.output.len() <= 2 * bytes.len());
                }
                Parsed::Took(text)
                | Parsed::Refused(text)
                | Parsed::Finished(Some(text))
                | Parsed::Retrying { cause: text, .. } => assert!(is_short(&text)),
                _ => {}
            }
        }
        let message = MessageRef { id: "a", text: "Hello.", images: &[] };
        for instruction in [Instruction::Stop, Instruction::Take(vec![("u".into(), message)])] {
            let answers = protocol.write(&state, &launch, instruction);
            assert!(!answers.is_empty(), "it can always be told to work and to stop");
            assert!(answers.iter().all(|answer| answer.name.chars().count() < 100));
        }
    }
}

fn transcripts(lines: &str, source: &str) -> Target {
    let long = format!(r#"{{"id":"{}"}}"#, "a".repeat(1001));
    Target::new([lines, lines, &long]).words_in(source).rounds(400)
}

#[test]
fn claude_code_cannot_make_the_backend_keep_more_than_it_should() {
    let lines = r#"{"type":"command_lifecycle","state":"started","command_uuid":"u"}
{"type":"stream_event","event":{"type":"content_block_delta","delta":{"type":"text_delta","text":"é"}}}
{"type":"assistant","message":{"content":[{"type":"thinking","thinking":"a"},{"type":"tool_use","id":"a","name":"Bash","input":{"command":"ls"}}]}}
{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"a","content":[{"type":"image"},{"text":"b"}]}]}}
{"type":"system","subtype":"api_retry","attempt":2,"retry_delay_ms":1.5,"error":"overloaded"}
{"type":"result","is_error":true,"errors":["no"],"user_message_uuids":["u"]}
"#;
    transcripts(lines, include_str!("claude_code.rs")).run(|output| check(&ClaudeCode, output));
}

#[test]
fn codex_cannot_make_the_backend_keep_more_than_it_should() {
    let lines = r#"{"id":"thread/resume","error":{"message":"no rollout"}}
{"id":"thread/start","result":{"thread":{"id":"t"}}}
{"method":"item/started","params":{"threadId":"t","turnId":"1","item":{"type":"userMessage","clientId":"u"}}}
{"method":"item/completed","params":{"threadId":"t","item":{"type":"reasoning","summary":["é"]}}}
{"method":"item/started","params":{"threadId":"t","item":{"type":"commandExecution","id":"a","command":"ls"}}}
{"method":"item/completed","params":{"threadId":"t","item":{"type":"fileChange","id":"a","status":"failed"}}}
{"method":"turn/completed","params":{"threadId":"t","turn":{"status":"failed","error":{"message":"no"}}}}
"#;
    transcripts(lines, include_str!("codex.rs")).run(|output| check(&Codex, output));
}
