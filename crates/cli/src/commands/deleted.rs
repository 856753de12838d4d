use outboard::Error;
use serde::Serialize;

use crate::failure::Failure;
use crate::terminal::{self, Report};

/// Deletes sessions or sandboxes in order. If one fails, those before it are still reported.
pub(super) async fn delete_all(
    ids: &[String],
    json: bool,
    delete: impl AsyncFn(&str) -> Result<(), Error>,
) -> Result<(), Failure> {
    for (done, id) in ids.iter().enumerate() {
        if let Err(error) = delete(id.as_str()).await {
            if done > 0 {
                terminal::show(&Deleted { deleted: &ids[..done] }, json)?;
            }
            return Err(error.into());
        }
    }
    terminal::show(&Deleted { deleted: ids }, json)
}

#[derive(Serialize)]
struct Deleted<'a> {
    deleted: &'a [String],
}

impl Report for Deleted<'_> {
    fn text(&self) -> String {
        self.deleted.iter().map(|id| format!("Deleted {}.\n", terminal::plain(id))).collect()
    }
}
