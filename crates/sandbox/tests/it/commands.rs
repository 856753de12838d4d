//! Commands whose success or failure a test relies on.

pub(crate) use outboard_sandbox::conformance::run;
use outboard_sandbox::{Sandbox, Sandboxes};

/// Runs a command that must fail, and for this reason.
pub(crate) async fn refused(sandbox: &Sandbox, command: &str, reason: &str) {
    let output = sandbox.exec(command).await.unwrap();
    let said = format!("{}{}", output.stdout, output.stderr);
    assert!(
        output.exit_code != 0 && said.contains(reason),
        "{command}: {} {said}",
        output.exit_code
    );
}

/// Forks up to 64 children that wait, prints how many it got, ends them, and fails.
pub(crate) const FORKS: &str = r#"exec python3 -c '
import os, signal, sys
children = []
try:
    while len(children) < 64:
        children.append(os.fork() or signal.pause())
except BlockingIOError:
    pass
print(len(children))
for child in children:
    os.kill(child, 9); os.waitpid(child, 0)
sys.exit(1)'"#;

/// For `Drop`, on a runtime with several threads.
pub(crate) fn delete_all(sandboxes: &Sandboxes) {
    let delete = async move {
        for sandbox in sandboxes.list(None, 100).await.unwrap_or_default() {
            let _ = sandboxes.delete(&sandbox.id).await;
        }
    };
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(delete));
}
