//! A fresh, warm sandbox for each request: `cargo run -p outboard-sandbox --example pool`.

use std::time::Instant;

use outboard_sandbox::{Pool, Result, SandboxConfig};

#[tokio::main]
async fn main() -> Result<()> {
    let pool = Pool::new(SandboxConfig::new().setup("touch prepared"), 3)?;
    pool.ready().await?;
    for request in 1..=3 {
        let began = Instant::now();
        let output =
            pool.take().await?.exec(format!("touch request-{request}; echo *")).await?.check()?;
        println!("{} in {:.1?}", output.stdout.trim(), began.elapsed());
    }
    pool.close().await
}
