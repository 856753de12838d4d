//! One sandbox for one task: `cargo run -p outboard-sandbox --example task [DOCKER_IMAGE]`.

use outboard_sandbox::{Result, Sandbox, SandboxConfig};

#[tokio::main]
async fn main() -> Result<()> {
    let config = std::env::args().nth(1).map_or_else(SandboxConfig::new, SandboxConfig::docker);
    let task = async |sandbox: &Sandbox| {
        sandbox.write_file("words.txt", "pear\napple\nfig\n").await?;
        sandbox.exec("sort words.txt >sorted.txt").await?.check()?;
        sandbox.read_text("sorted.txt").await
    };
    print!("{}", Sandbox::new(config).scope(task).await?);
    Ok(())
}
