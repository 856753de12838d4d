//! Sandboxes, beside the `docker` command, which is what a simple wrapper pays for each call.

use anyhow::Result;
use outboard::sandbox::{Network, Sandbox, SandboxConfig, Sandboxes};
use tokio::process::Command;

use crate::context::{Bench, output, supplied};
use crate::measure::{median_of, medians_of, now, time};
use crate::report::{row, target_row};

pub(crate) async fn all(bench: &Bench) -> Result<()> {
    let (host, image) =
        (supplied("OUTBOARD_TEST_DOCKER_HOST")?, supplied("OUTBOARD_TEST_DOCKER_IMAGE")?);
    let docker = async |arguments: &[&str]| {
        output(Command::new("docker").args(["--host", &host]).args(arguments)).await
    };
    // With no network, as ours has none: setting up a bridge would only make Docker look slower.
    let run = ["run", "--rm", "--network=none", &image, "true"];
    let run = median_of(9, async || time(docker(&run)).await).await?;
    let container =
        docker(&["run", "--detach", "--rm", "--network=none", &image, "sleep", "300"]).await?;
    let container = String::from_utf8(container)?.trim().to_owned();
    let exec = median_of(15, async || time(docker(&["exec", &container, "true"])).await).await;
    docker(&["rm", "--force", &container]).await?;
    let docker_run = ("`docker run`", run);
    let (run, exec) = (Some(docker_run), Some(("`docker exec`", exec?)));

    let data = bench.folder()?;
    let sandboxes = Sandboxes::builder(data.path()).variable("DOCKER_HOST", &host).build();
    let container = sandboxes.temporary(SandboxConfig::docker(&image).network(Network::None));
    row("Docker: first command in a new sandbox", command(&container).await?, "ms", run);
    let taken = median_of(300, async || command(&container).await).await?;
    row("Docker: `exec true`", taken, "ms", exec);
    let write =
        median_of(300, async || time(container.write_file("file", vec![b'x'; 4096])).await).await?;
    row("Docker: write 4 KiB", write, "ms", exec);
    let read = median_of(300, async || time(container.read_file("file")).await).await?;
    row("Docker: read 4 KiB", read, "ms", exec);
    container.delete().await?;

    let fresh = median_of(30, async || {
        let sandbox = sandboxes.temporary(SandboxConfig::local());
        let taken = command(&sandbox).await;
        sandbox.delete().await?;
        taken
    });
    row("Local: first command in a new sandbox", fresh.await?, "ms", run);

    let (empty, large) = (bench.folder()?, bench.folder()?);
    for folder in (0..5000).map(|n| large.path().join(format!("{}/{n}", n % 50))) {
        std::fs::create_dir_all(&folder)?;
        (0..20).try_for_each(|n| std::fs::write(folder.join(n.to_string()), ""))?;
    }
    let first_in = async |dir: &std::path::Path| {
        let config = || SandboxConfig::local().dir(dir);
        median_of(9, async || sandboxes.temporary(config()).scope(command).await).await
    };
    let empty = Some(("an empty `dir`", first_in(empty.path()).await?));
    let taken = first_in(large.path()).await?;
    row("Local: first command in a `dir` of 100,000 files", taken, "ms", empty);

    let local = sandboxes.create(SandboxConfig::local()).await?;
    let woken = median_of(30, async || {
        local.sleep().await?;
        command(&local).await
    });
    target_row("Local: first command in a sleeping sandbox", woken.await?, "ms", docker_run, 20.0);
    let bare = async |variables: &[(&str, &str)]| {
        let mut bash = Command::new("/bin/bash");
        bash.args(["-c", "true"]).env_clear().envs(variables.iter().copied());
        median_of(60, async || time(output(&mut bash)).await).await
    };
    let [alike, empty, ours] = medians_of(9, async || {
        // Bash loads the locale that a sandbox names.
        let (alike, empty) = (bare(&[("LANG", "C.UTF-8")]).await?, bare(&[]).await?);
        Ok([alike, empty, median_of(60, async || command(&local).await).await?])
    })
    .await?;
    target_row("Local: `exec true`", ours, "ms", ("`bash -c true`", alike), 1.0 / 1.5);
    row("The same", ours, "ms", Some(("`bash -c true` with no locale", empty)));
    local.delete().await?;

    let pool = sandboxes.pool(SandboxConfig::local(), 2)?;
    let taken = median_of(30, async || {
        pool.ready().await?;
        let began = now();
        let sandbox = pool.take().await?;
        let taken = now() - began;
        command(&sandbox).await?;
        sandbox.delete().await?;
        Ok(taken)
    });
    row("Local: taking one from a pool", taken.await?, "ms", run);
    Ok(pool.close().await?)
}

async fn command(sandbox: &Sandbox) -> Result<f64> {
    time(async { sandbox.exec("true").await?.check() }).await
}
