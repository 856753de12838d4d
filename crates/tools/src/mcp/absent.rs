//! Takes the place of connections in a build without the feature `mcp`.

use serde_json::{Map, Value};

use super::{Failure, Result, Settings};

pub(super) enum Connection {}

impl Connection {
    pub(super) async fn open(_: &Settings) -> Result<Self> {
        Err(Failure::Unreachable("needs a build with the feature `mcp`".into()))
    }

    pub(super) fn is_open(&self) -> bool {
        match *self {}
    }

    pub(super) fn instructions(&self) -> Option<String> {
        match *self {}
    }

    pub(super) async fn list_page(&self, _: Option<String>) -> Result<Value> {
        match *self {}
    }

    pub(super) async fn call(&self, _: &str, _: Map<String, Value>) -> Result<Value> {
        match *self {}
    }

    pub(super) async fn close(&self) {}
}
