//! `outboard.toml`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use outboard::sandbox::{Kind, KubernetesSettings};
use outboard::{Agent, Builder, McpSettings, ModelSettings, Outboard, ProviderSettings};
use serde::Deserialize;
use serde_path_to_error::Segment;

use super::diagnostic::Source;
use super::with_home;
use crate::failure::Failure;

const MAX_BYTES: u64 = 16 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ConfigFile {
    pub model: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub database_url: Option<String>,
    pub fx_module: Option<PathBuf>,
    pub default_sandbox: Kind,
    pub max_awake_sandboxes: Option<usize>,
    pub model_timeout_seconds: Option<NonZeroU64>,
    pub port_url_template: Option<String>,
    pub server: ServerSettings,
    pub kubernetes: KubernetesSettings,
    pub agents: BTreeMap<String, Agent>,
    pub providers: BTreeMap<String, ProviderSettings>,
    pub models: BTreeMap<String, ModelSettings>,
    pub mcp: BTreeMap<String, McpSettings>,
}

/// `[server]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServerSettings {
    pub listen: Option<String>,
    pub node_url: Option<String>,
}

impl ConfigFile {
    /// `None` if there is no such file and it was not asked for by name.
    pub(super) fn read(path: &Path, is_required: bool) -> Result<Option<Self>, Failure> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Failure::usage(format!("cannot read the settings in {}: {cause}", path.display()))
        };
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(size) if size as u64 > MAX_BYTES => return Err(unreadable(&"it is over 16 MiB")),
            Ok(_) => {}
            Err(error) => {
                let is_absent =
                    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
                return if is_absent && !is_required { Ok(None) } else { Err(unreadable(&error)) };
            }
        }
        let text = outboard::input::decode_text(&bytes).map_err(|cause| unreadable(&cause))?;
        let mut file = Self::parse(&Source { path, text: &text }).map_err(Failure::usage)?;
        file.resolve_paths(path.parent().unwrap_or(path));
        Ok(Some(file))
    }

    /// `on_part` is called with the keys of each part of the file, once the builder has that part.
    pub(super) fn builder(
        &self,
        data_dir: &Path,
        mut on_part: impl FnMut(&[&str], &Builder),
    ) -> Builder {
        let mut add = |keys: &[&str], builder: Builder| {
            on_part(keys, &builder);
            builder
        };
        let mut builder = Outboard::builder(data_dir);
        builder = add(&["default_sandbox"], builder.default_sandbox(self.default_sandbox));
        builder = add(&["kubernetes"], builder.kubernetes(self.kubernetes.clone()));
        for (name, settings) in &self.providers {
            builder = add(&["providers", name], builder.provider(name, settings.clone()));
        }
        for (name, settings) in &self.mcp {
            builder = add(&["mcp", name], builder.mcp(name, settings.clone()));
        }
        for (name, settings) in &self.models {
            builder = add(&["models", name], builder.model(name, settings.clone()));
        }
        for (name, agent) in &self.agents {
            builder = add(&["agents", name], builder.agent(name, agent.clone()));
        }
        if let Some(model) = &self.model {
            builder = add(&["model"], builder.default_model(model));
        }
        if let Some(url) = &self.database_url {
            builder = builder.database_url(url);
        }
        if let Some(path) = &self.fx_module {
            builder = builder.fx_module(path);
        }
        if let Some(seconds) = self.model_timeout_seconds {
            builder = builder.model_timeout(Duration::from_secs(seconds.get()));
        }
        if let Some(count) = self.max_awake_sandboxes {
            builder = builder.max_awake_sandboxes(count);
        }
        if let Some(template) = &self.port_url_template {
            builder = builder.port_url_template(template);
        }
        builder
    }

    fn parse(source: &Source) -> Result<Self, String> {
        let document =
            toml::Deserializer::parse(source.text).map_err(|error| source.syntax_error(&error))?;
        let file: Self = serde_path_to_error::deserialize(document).map_err(|error| {
            let keys = error.path().iter().filter_map(|segment| match segment {
                Segment::Map { key } => Some(key.as_str()),
                _ => None,
            });
            source.type_error(&keys.collect::<Vec<_>>(), error.inner())
        })?;
        let Err(error) = file.builder(Path::new(""), |_, _| {}).validate() else { return Ok(file) };
        // The part that is wrong is the first after which the library refuses the builder.
        let mut located = None;
        let _ = file.builder(Path::new(""), |keys, builder| {
            if located.is_none() {
                located = builder.validate().err().map(|error| source.invalid_value(keys, &error));
            }
        });
        Err(located.unwrap_or_else(|| source.invalid_value(&[], &error)))
    }

    /// Paths start at the file's own folder, so that they mean the same wherever Outboard is run.
    fn resolve_paths(&mut self, folder: &Path) {
        let resolve = |path: &mut PathBuf| *path = folder.join(with_home(path));
        self.data_dir.iter_mut().chain(&mut self.fx_module).for_each(resolve);
        for provider in self.providers.values_mut() {
            *provider = std::mem::take(provider).key_command_dir(folder);
        }
        for server in self.mcp.values_mut() {
            let command = server.command.iter_mut().filter(|path| path.components().count() > 1);
            command.chain(&mut server.cwd).for_each(resolve);
        }
        for agent in self.agents.values_mut() {
            if let Some(sandbox) = &mut agent.sandbox {
                let mounts = sandbox.mounts.iter_mut().map(|mount| &mut mount.from);
                sandbox.dir.iter_mut().chain(mounts).for_each(resolve);
            }
            if let Some(repo) = agent.repo.as_mut().filter(|repo| !repo.url.contains(':')) {
                repo.url = folder.join(with_home(repo.url.as_ref())).to_string_lossy().into_owned();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        let source = Source { path: Path::new("outboard.toml"), text };
        ConfigFile::parse(&source).err().unwrap_or_else(|| panic!("accepted: {text}"))
    }

    #[test]
    fn a_misspelt_key_is_pointed_at_with_the_nearest_right_one() {
        let expected = "unknown field `memory`; did you mean `memory_mb`?\n \
                        --> outboard.toml:3:1\n  |\n3 | memory = …\n  | ^^^^^^";
        assert_eq!(refusal("\n[agents.a.sandbox]\nmemory = 1\n"), expected);
    }

    #[test]
    fn a_value_that_cannot_work_is_found_on_its_own_line() {
        for (text, place, advice) in [
            ("[agents.a]\n\neffort = 'hihg'", ":3:10", "did you mean `high`?"),
            ("[agents.a]\n[agents.b.sandbox]\npids = 99\nmemory_mb = 1", ":4:1", "at least 16"),
            ("[agents.a]\neffort = 'low'\napproval = { exce = 'deny' }", ":3:", "`exec`"),
            ("[agents.a]\n\nmodel = 'antropic/x'", ":3:1", "did you mean `anthropic`?"),
            ("\nmodel = 'sonnet'", ":2:1", "provider/id"),
            ("[providers.p]\napi = 'chat'\nbase_url = 'ftp://x'", ":3:1", "https://"),
            ("\n[models.'opnai/x']\nvision = false", ":2:9", "did you mean `openai`?"),
            ("\nmodel =\u{a0}'a/b'", ":2:", "non-breaking space"),
            ("model = “a/b”", ":1:", "curly quotes"),
            ("```toml\nmodel = 'a/b'\n```", ":1:", "Markdown fence"),
            ("[mcp.a]\n\nurl = 'a.example'", ":3:1", "https://"),
            (
                "[mcp.docs]\ncommand = 'x'\n[agents.a]\nmcp = ['doc']",
                ":4:1",
                "did you mean `docs`?",
            ),
            ("[kubernetes]\n\nstorage_size = '10 GB'", ":3:1", "such as 10Gi"),
            ("\ndefault_sandbox = 'dokcer'", ":2:1", "use local, docker"),
            ("[server]\n[server]", ":2:2", "duplicate"),
        ] {
            let message = refusal(text);
            assert!(message.contains(place) && message.contains(advice), "{message}");
        }
    }

    #[test]
    fn no_error_shows_a_secret() {
        for text in [
            "[agents.a.repo]\nurl = 'https://x.example/r'\ntoken = hush",
            "[agents.a.repo]\nurl = 'https://x.example/r'\ntoken = 'hush",
            "[agents.a]\nrepo = 'https://me:hush@x.example/r'",
            "[agents.a]\nrepo = { token = 'hush', urll = 'x' }",
            "[agents.a]\nsandbox = { env = { A = 'hush' }, pids = 'many' }",
            "[agents.a.sandbox]\nenv = 'A=hush'",
            "[agents.a.sandbox]\nenv = ['A=hush']",
            "[agents.a.sandbox.env]\nPIN = 73737",
            "[agents.a.sandbox.env]\nKEY = \"\"\"\nhush=\\q\n\"\"\"",
            "[providers.p]\napi_key = 'hush' # was hush",
            "[providers.p]\napi = 'sk-hush-0123456789abcdefghij'",
            "[providers.p]\nbase_url = 'http://x'\nkey_variable = 'sk-hush'",
            "[providers.openai]\nheaders = 'Authorization: hush'",
            "[providers.openai]\nheaders = { 'Authorization: hush' = '' }",
            "[providers.openai]\nheaders = { host = 'hush' }",
            "[providers.openai]\nkey_command = { echo = 'hush' }",
            "[providers.openai]\nkey_command = 'echo hush'\nkey_variable = 'A'",
            "[mcp.a]\nurl = 'x.example/hush'",
            "[mcp.a]\nurl = 'https://x.example'\nheaders = 'Authorization: hush'",
            "[mcp.a]\ncommand = 'x'\nargs = '--key hush'",
            "ANTHROPIC_API_KEY=hush",
            "sk-hush",
        ] {
            let message = refusal(text);
            assert!(!message.contains("hush") && !message.contains("73737"), "{message}");
        }
    }
}
