//! Outboard's tools in a loop of your own: `cargo run -p outboard-tools --example own_loop`.
//!
//! A fixed list of calls takes the model's place here, so that no key is needed.

use outboard_sandbox::{Result, Sandbox};
use outboard_tools::{CallOptions, Toolbox};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<()> {
    let tools = Toolbox::default();
    let sandbox = Sandbox::local();

    // These go to the model with each request.
    let names: Vec<_> = tools.definitions().into_iter().map(|definition| definition.name).collect();
    println!("Tools: {}", names.join(", "));

    let calls = [
        ("write_file", json!({"path": "greet.sh", "content": "echo Helo, world\n"})),
        ("edit_file", json!({"file_path": "greet.sh", "old": "Helo", "new": "Hello"})),
        ("edit_file", json!({"path": "greet.sh", "old": "Helo", "new": "Hello"})),
        ("exec", json!({"command": "sh greet.sh"})),
    ];
    for (name, input) in calls {
        println!("\n> {name} {input}");
        // This goes back to the model, with `is_error`.
        let output = tools.call(&sandbox, name, input, CallOptions::new()).await;
        println!("{}", output.text);
    }
    sandbox.delete().await
}
