//! A sandbox that outlives its program. Run `cargo run -p outboard-sandbox --example conversation`, and then again
//! with the id that it prints. The third run deletes it.

use outboard_sandbox::{Result, Sandbox, SandboxConfig};

#[tokio::main]
async fn main() -> Result<()> {
    let sandbox = match std::env::args().nth(1) {
        Some(id) => Sandbox::open(&id).await?,
        None => Sandbox::new(SandboxConfig::new().delete_after_seconds(24 * 60 * 60)),
    };
    sandbox.keep().await?;
    let visits = sandbox.exec("date >>visits; cat visits").await?.check()?.stdout;
    print!("{visits}");
    if visits.lines().count() >= 3 {
        return sandbox.delete().await;
    }
    println!("Go on with the id {}", sandbox.id());
    sandbox.sleep().await
}
