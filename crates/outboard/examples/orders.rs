//! An agent whose tool is a Rust function, so that it answers without any sandbox.
//!
//! Set a provider's key, such as `ANTHROPIC_API_KEY`, and run
//! `cargo run -p outboard --example orders -- "Where is order 17?"`.

use outboard::{Agent, Outboard, Tool};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Order {
    /// The number on the receipt.
    id: u32,
}

async fn look_up_order(order: Order) -> Result<&'static str, String> {
    match order.id {
        17 => Ok("It left the Leeds depot this morning, and arrives tomorrow."),
        other => Err(format!("There is no order {other}.")),
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let question = std::env::args().nth(1).unwrap_or_else(|| "Where is order 17?".into());
    let data = tempfile::tempdir()?;
    let outboard = Outboard::open(data.path()).await?;

    let agent = Agent::default()
        .instructions("You answer the customers of a bicycle shop.")
        .tool(Tool::new("look_up_order", "Finds where an order is.", look_up_order).read_only());
    let session = outboard.session(agent).await?;
    println!("{}", session.ask(question).await?);
    println!("sandbox: {}", session.info().await?.sandbox.state);

    outboard.shut_down().await;
    Ok(())
}
