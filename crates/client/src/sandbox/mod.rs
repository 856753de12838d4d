//! A server's sandboxes: commands, files, processes and ports.

mod exec;
mod files;
mod process;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
pub use outboard_api::sandbox::{
    Capabilities, Entry, EntryKind, Found, Kind, Mount, Network, ProcessInfo, ProcessOutput,
    SandboxConfig, SandboxInfo, SandboxUpdate, State, UnknownFilter, UnknownReason, UnknownSandbox,
    UnknownSandboxes, Written,
};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

pub use self::exec::{Exec, ExecOutput};
pub use self::process::{Process, Spawn};
use crate::client::Created;
use crate::request::Request;
use crate::{Client, Result};

/// All of a server's sandboxes, from [`Client::sandboxes`].
#[derive(Debug, Clone)]
pub struct Sandboxes {
    pub(crate) client: Client,
}

impl Sandboxes {
    /// Records a sandbox, which starts at its first use and is kept until it is deleted.
    pub async fn create(&self, config: SandboxConfig) -> Result<Sandbox> {
        let request = self.client.request(Method::POST, &["sandboxes"]).json(&config);
        Ok(self.get(&request.fetch::<Created>().await?.id))
    }

    /// A handle on the sandbox with this id. No request is made, so a wrong id shows at its first use.
    pub fn get(&self, id: &str) -> Sandbox {
        Sandbox { client: self.client.clone(), id: id.to_owned() }
    }

    /// All sandboxes, oldest first.
    pub async fn list(&self) -> Result<Vec<SandboxInfo>> {
        self.client.request(Method::GET, &["sandboxes"]).list().await
    }

    /// Looks for sandboxes that the store does not have as its own, as after a restore, a copy or a move.
    pub async fn unknown(&self, filter: &UnknownFilter) -> Result<UnknownSandboxes> {
        self.client.request(Method::GET, &["unknown-sandboxes"]).query(json!(filter)).fetch().await
    }

    /// Makes an unknown sandbox this store's. It gets a new id if the store uses that one already.
    pub async fn adopt(&self, id: &str, filter: &UnknownFilter) -> Result<Sandbox> {
        let request = self.client.request(Method::POST, &["unknown-sandboxes", id, "adopt"]);
        Ok(self.get(&request.json(filter).fetch::<Created>().await?.id))
    }

    /// Deletes an unknown sandbox and its files.
    pub async fn delete_unknown(&self, id: &str, filter: &UnknownFilter) -> Result<()> {
        let request = self.client.request(Method::POST, &["unknown-sandboxes", id, "delete"]);
        request.json(filter).send().await.map(drop)
    }
}

/// A handle on one sandbox. Dropping it changes nothing.
#[derive(Debug, Clone)]
pub struct Sandbox {
    client: Client,
    id: String,
}

/// The result of [`Sandbox::call_tool`], to give to a model.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ToolOutput {
    /// At most 32 KiB.
    pub text: String,
    /// Whether the call failed. A wrong name or input is such a failure too.
    pub is_error: bool,
    /// Image files.
    pub images: Vec<Vec<u8>>,
}

impl Sandbox {
    /// Its id, by which [`Sandboxes::get`] finds it again.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its state and settings.
    pub async fn info(&self) -> Result<SandboxInfo> {
        self.request(Method::GET, &[]).fetch().await
    }

    /// Changes its caps, network or variables.
    pub async fn update(&self, update: SandboxUpdate) -> Result<SandboxInfo> {
        self.request(Method::PATCH, &[]).json(&update).fetch().await
    }

    /// Ends its processes, and keeps its files.
    pub async fn sleep(&self) -> Result<SandboxInfo> {
        self.request(Method::POST, &["sleep"]).fetch().await
    }

    /// Deletes it and its files. A `dir` is never touched.
    pub async fn delete(&self) -> Result<()> {
        self.request(Method::DELETE, &[]).delete().await
    }

    /// A URL for one of its ports, which needs no token and answers while the sandbox is awake.
    pub async fn port_url(&self, port: u16) -> Result<String> {
        #[derive(Deserialize)]
        struct Port {
            url: String,
        }
        let request = self.request(Method::POST, &["ports"]).json(&json!({"port": port}));
        Ok(request.fetch::<Port>().await?.url)
    }

    /// Runs a call of one of the [tools](Client::tools). Dropping the future stops it, and it is never retried.
    pub async fn call_tool(&self, name: &str, input: Value) -> Result<ToolOutput> {
        #[derive(Deserialize)]
        struct Encoded {
            output: String,
            is_error: bool,
            images: Vec<Base64>,
        }
        let request = self.request(Method::POST, &["tools", name]).json(&input).without_key();
        let Encoded { output, is_error, images } =
            self.client.parse(request.send_once().await?.body())?;
        Ok(ToolOutput {
            text: output,
            is_error,
            images: images.into_iter().map(|it| it.0).collect(),
        })
    }

    fn request(&self, method: Method, path: &[&str]) -> Request {
        self.client.request(method, &[&["sandboxes", &self.id], path].concat())
    }

    /// Posts input to a command or a process. No bytes close the input.
    async fn post_input(&self, path: &[&str], bytes: &[u8]) -> Result<()> {
        let body = match bytes {
            [] => json!({"close": true}),
            _ => json!({"data": BASE64_STANDARD.encode(bytes)}),
        };
        self.request(Method::POST, path).json(&body).without_key().send_once().await.map(drop)
    }
}

/// Bytes that JSON holds in base64.
struct Base64(Vec<u8>);

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64_STANDARD.decode(text).map(Self).map_err(D::Error::custom)
    }
}
