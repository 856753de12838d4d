//! Takes the place of connections in a build without the feature `mcp`.

use serde_json::{Map, Value};

use super::{Settings, Trouble};

pub(super) enum Link {}

impl Link {
    pub(super) async fn open(_: &Settings) -> Result<Self, Trouble> {
        Err(Trouble::Unreachable("needs a build with the feature `mcp`".into()))
    }

    pub(super) fn is_open(&self) -> bool {
        match *self {}
    }

    pub(super) fn instructions(&self) -> Option<String> {
        match *self {}
    }

    pub(super) async fn list_page(&self, _: Option<String>) -> Result<Value, Trouble> {
        match *self {}
    }

    pub(super) async fn call(&self, _: &str, _: Map<String, Value>) -> Result<Value, Trouble> {
        match *self {}
    }

    pub(super) async fn close(&self) {}
}
