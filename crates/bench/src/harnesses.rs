//! From a message to the first model request, for each harness, beside Claude Code.

use anyhow::{Result, ensure};
use outboard::sandbox::{Network, SandboxConfig};
use outboard::{Agent, Outboard};

use crate::context::{Bench, MODEL, model_variables, supplied};
use crate::measure::{median_of, now};
use crate::report::row;

const FX_MODULE: &str = "OUTBOARD_FX_MODULE";

pub(crate) async fn all(bench: &Bench) -> Result<()> {
    let (data, module) = (bench.folder()?, std::env::var(FX_MODULE).unwrap_or_default());
    let outboard = Outboard::builder(data.path())
        .variables(model_variables(&bench.url))
        .variables([
            ("OPENAI_BASE_URL", format!("{}/v1", bench.url)),
            ("OPENAI_API_KEY", "dummy".into()),
            ("PATH", format!("{}/.bin", supplied("OUTBOARD_TEST_HARNESSES")?)),
            (FX_MODULE, module.clone()),
        ])
        .open()
        .await?;
    let mut claude_code = [None; 2];
    let fx = (!module.is_empty()).then_some("fx");
    for harness in ["claude-code", "codex", "native"].into_iter().chain(fx) {
        let model = if harness == "codex" { "openai/gpt-5.5" } else { MODEL };
        let sandbox = SandboxConfig::local().network(Network::None);
        let agent = Agent::new(model).harness(harness.parse()?).sandbox(sandbox);
        let session = outboard.session(agent).await?;
        let sandbox = session.sandbox().await?;
        for (state, first) in ["asleep", "awake"].into_iter().zip(&mut claude_code) {
            let taken = median_of(9, async || {
                sandbox.exec("true").await?.check()?;
                if state == "asleep" {
                    sandbox.sleep().await?;
                }
                let (before, began) = (bench.seen().await?.0, now());
                session.ask("steps=0").await?;
                let (after, requested) = bench.seen().await?;
                ensure!(after == before + 1, "{harness} made {} requests, not one", after - before);
                Ok(requested - began)
            })
            .await?;
            let title =
                format!("`{harness}`: message to first model request, local sandbox {state}");
            row(&title, taken, "ms", first.map(|theirs| ("Claude Code", theirs)));
            first.get_or_insert(taken);
        }
        session.delete().await?;
    }
    outboard.shut_down().await;
    Ok(())
}
