use outboard_testkit::{Answer, Steps, supplied};
use serde_json::json;

use super::{PIXEL, listed, serve};
use crate::test_env::{Exited, TestEnv, exec};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/own_loop.py");

#[tokio::test]
async fn the_python_example_does_a_task_and_removes_its_sandbox() {
    let write = json!({"path": "task.sh", "content": "echo $((6 * 7))"});
    let steps = [
        Answer::text("I will write it.").and_call("write_file", write).and_call("exec", json!({})),
        exec(&format!("echo {PIXEL} | base64 -d > dot.png")),
        Answer::call("read_file", json!({"path": "dot.png"})),
        exec("sh task.sh"),
        Answer::echo(),
    ];
    let mut env = TestEnv::new(Steps::new().on("multiply", steps)).await;
    let server = serve(&mut env).await;
    let mut python = env.program(supplied("OUTBOARD_TEST_PYTHON").as_ref());
    python.args([EXAMPLE, "multiply"]).env("OUTBOARD_TOKEN", &server.token);
    let ran = Exited::of(python.spawn().unwrap()).await.exited(0, "read_file");
    assert!(ran.stdout.contains("42\n[Exit code 0]"), "{ran:?}");
    assert!(listed(&env).await.is_empty());
}
