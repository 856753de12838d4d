//! The codecs against llama.cpp, a server that this project did not write.

use std::process::Command;

use outboard_models::{
    Api, Failure, FailureKind, Provider, Reply, RequestOptions, Stop, ToolResult, Transcript,
};

use crate::helpers::{self, OPTIONS};

#[test]
#[ignore = "needs a model: start scripts/local-model/run.sh and set OUTBOARD_TEST_LOCAL_MODEL_URL to its address"]
fn llama_cpp_completes_a_tool_turn_and_reports_overflow_on_three_apis() {
    let server = outboard_testkit::supplied("OUTBOARD_TEST_LOCAL_MODEL_URL");
    let mut earlier: Option<Reply> = None;
    for (api, prefix) in [(Api::Messages, ""), (Api::Responses, "/v1"), (Api::Chat, "/v1")] {
        let url = format!("{}{prefix}", server.trim_end_matches('/'));
        let mut transcript = Transcript::new(
            &Provider::new("local", api, &url).model("granite"),
            "Be brief.",
            &[helpers::tool("shell")],
        );
        transcript.push_user("Today is Friday.", &[]);
        transcript.push_user("Run the shell command: uname -s", &[]);
        let calling = send(&url, &transcript).unwrap();
        assert_eq!(
            calling.calls().next().unwrap().input().unwrap()["command"],
            "uname -s",
            "{calling:?}"
        );
        assert!(
            calling.usage.prompt_tokens() > 50 && calling.usage.output_tokens > 0,
            "{calling:?}"
        );

        transcript.push_reply(&calling);
        transcript.push_results(&[&ToolResult::text("Linux")]);
        let answer = send(&url, &transcript).unwrap();
        assert!(answer.text().contains("Linux") && answer.stop != Stop::Calls, "{answer:?}");

        // The server reads the whole history, another API's reply included, before it counts the tokens.
        transcript.push_reply(&answer);
        if let Some(foreign) = earlier.replace(calling) {
            transcript.push_reply(&foreign);
        }
        transcript.push_user(&"word ".repeat(40_000), &[]);
        let failure = send(&url, &transcript).unwrap_err();
        assert!(matches!(failure.kind, FailureKind::Overflow { window: Some(_) }), "{failure:?}");
    }
}

fn send(url: &str, transcript: &Transcript) -> Result<Reply, Failure> {
    let request = transcript.request(&RequestOptions { max_output: 40, ..OPTIONS });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, request.body.concat()).unwrap();
    let output = Command::new("curl")
        .args([
            "--silent",
            "--noproxy",
            "*",
            "--write-out",
            "%{stderr}%{http_code}",
            "--data-binary",
            "@-",
        ])
        .args(request.headers.iter().map(|(name, value)| format!("-H{name}: {value}")))
        .arg(format!("{url}{}", request.path))
        .stdin(file.reopen().unwrap())
        .output()
        .expect("this test needs curl");
    match String::from_utf8_lossy(&output.stderr).parse().unwrap() {
        200 => helpers::decode(transcript.model(), [&output.stdout[..]]).0,
        status => Err(Failure::from_response(transcript.model(), status, &[], &output.stdout, 0)),
    }
}
