//! What stands in for the harness in a build without the feature `fx`.

use std::path::PathBuf;
use std::sync::Arc;

use outboard_engine::Input;

use super::{FxModule, MISSING};
use crate::backend::Backend;
use crate::harness::Host;
use crate::{Error, ErrorKind};

const ADVICE: &str = "this build has no fx harness; turn on the cargo feature `fx`";

pub(crate) struct Source;

pub(crate) struct Guide;

pub(crate) type News = ();

impl Source {
    pub(crate) fn new(_: Option<PathBuf>) -> Self {
        Self
    }

    pub(super) async fn describe(&self) -> Result<FxModule, Error> {
        Err(Error::new(ErrorKind::Invalid, MISSING, ADVICE))
    }

    pub(super) async fn probe(&self) -> Result<(), Error> {
        self.describe().await.map(drop)
    }
}

impl Guide {
    pub(crate) fn new(_: Arc<Backend>) -> Self {
        Self
    }

    pub(crate) async fn next(&mut self) -> News {
        std::future::pending().await
    }

    /// Another build made the session.
    pub(crate) fn catch_up(&mut self, host: &mut dyn Host, _: Option<News>) {
        while host.engine().guided().is_some() {
            host.feed(Input::Fail { code: MISSING.into(), message: ADVICE.into() });
        }
    }
}
