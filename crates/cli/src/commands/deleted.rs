use serde::Serialize;

use crate::terminal::{self, Report};

/// What `sessions delete` and `sandbox delete` print.
#[derive(Serialize)]
pub(super) struct Deleted {
    pub deleted: Vec<String>,
}

impl Report for Deleted {
    fn text(&self) -> String {
        self.deleted.iter().map(|id| format!("Deleted {}.\n", terminal::plain(id))).collect()
    }
}
