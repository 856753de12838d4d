use outboard_client::Error;
use serde_json::json;

use crate::failure::Failure;
use crate::terminal;

/// Deletes sessions or sandboxes in order, each once. If one fails, those before it are still reported.
pub(super) async fn delete_all(
    ids: &[String],
    json: bool,
    delete: impl AsyncFn(&str) -> Result<(), Error>,
) -> Result<(), Failure> {
    let (mut deleted, mut outcome) = (Vec::new(), Ok(()));
    for id in ids {
        if outcome.is_ok() && !deleted.contains(&id) {
            outcome = delete(id).await.map(|()| deleted.push(id));
        }
    }
    if !deleted.is_empty() {
        let text: String = deleted.iter().map(|id| format!("Deleted {id}.\n")).collect();
        terminal::show(json, &json!({"deleted": deleted}), text.trim_end())?;
    }
    Ok(outcome?)
}
