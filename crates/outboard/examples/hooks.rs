//! An agent whose commands are logged, and which may not delete files.
//!
//! Set a provider's key, such as `ANTHROPIC_API_KEY`, and run
//! `cargo run -p outboard --example hooks -- "Make a file, then delete it."`.

use outboard::hooks::{Decision, RequestDecision, ToolRequest};
use outboard::{Agent, Hooks, Outboard};

async fn check(call: ToolRequest) -> Decision {
    println!("{} {}", call.name, call.input);
    match call.input["command"].as_str() {
        Some(command) if command.split_whitespace().any(|word| word == "rm") => {
            Decision::Deny("Nothing may be deleted here.".into())
        }
        _ => Decision::Allow,
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let task = std::env::args().nth(1).unwrap_or_else(|| "Make a file, then delete it.".into());
    let hooks = Hooks::new().before_tool(check).before_model(async |request| {
        println!("asking {} with {} bytes", request.model, request.body().len());
        RequestDecision::Allow
    });
    let data = tempfile::tempdir()?;
    let outboard = Outboard::builder(data.path()).hooks(hooks).open().await?;

    let answer = outboard.session(Agent::default()).await?.ask(task).await;
    outboard.shut_down().await;
    println!("{}", answer?);
    Ok(())
}
