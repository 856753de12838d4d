use futures_util::future::BoxFuture;
use outboard_guest::protocol::{self, Request};

use super::{Edited, Sandbox, Saved, files::checked};
use crate::Result;

/// An edit that is made when it is awaited.
#[must_use = "the edit is only made when this is awaited"]
pub struct Edit {
    sandbox: Sandbox,
    request: protocol::Edit,
}

impl Sandbox {
    /// Replaces the one match of `old` with `new`. Line ends, encoding and mode are kept.
    pub fn edit_file(
        &self,
        path: impl AsRef<str>,
        old: impl Into<String>,
        new: impl Into<String>,
    ) -> Edit {
        let (path, old, new) = (path.as_ref().to_owned(), old.into(), new.into());
        Edit { sandbox: self.clone(), request: protocol::Edit { path, old, new, all: false } }
    }

    /// Writes a text file as an editor would: one that is there keeps its encoding, byte order mark and line ends.
    /// A new one is UTF-8. Fails if the encoding lacks a character of the text.
    pub async fn save_text(&self, path: impl AsRef<str>, text: impl Into<String>) -> Result<Saved> {
        let request = protocol::Save { path: checked(path.as_ref())?.into(), text: text.into() };
        self.mutate(Request::Save(request)).await.map(Saved::from_guest)
    }
}

impl Edit {
    /// Whether to replace every match. Default: false, and more than one is an error.
    pub fn all(mut self, all: bool) -> Self {
        self.request.all = all;
        self
    }
}

impl IntoFuture for Edit {
    type Output = Result<Edited>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            checked(&self.request.path)?;
            self.sandbox.mutate(Request::Edit(self.request)).await.map(Edited::from_guest)
        })
    }
}
