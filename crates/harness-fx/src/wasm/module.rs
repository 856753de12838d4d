//! Loading and checking a module.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wasmi::{CompilationMode, Config, Engine, ExternType, FuncType};

use crate::wasm::Error;
use crate::wasm::error::excerpt;
use crate::wasm::imports::{Fx, Import};

/// A checked and translated module, which any number of instances share.
pub struct Module {
    pub(crate) code: wasmi::Module,
    pub(crate) imports: Vec<(Import, FuncType)>,
    pub(crate) limits: Limits,
    pub abilities: Abilities,
}

/// What one instance may use.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Bytes of linear memory.
    pub memory: usize,
    /// Processor time with no call to the host.
    pub computing: Duration,
    /// Computing and sleeping with no call to the model or a tool.
    pub stalling: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        let (computing, stalling) = (Duration::from_secs(10), Duration::from_secs(120));
        Self { memory: 256 << 20, computing, stalling }
    }
}

/// What a module can do, as its imports show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Abilities {
    /// Whether it takes the host's tools and system prompt, which marks the newer generation.
    pub tools: bool,
    /// Whether it takes messages between the steps of a prompt.
    pub steering: bool,
    pub persistence: Persistence,
}

/// A way to save a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Persistence {
    /// One document, which it hands over whenever it changes.
    Document,
    /// A checkpoint, on request.
    Checkpoint,
    /// Events, and a snapshot on request.
    Journal,
}

impl Module {
    /// Takes about as long as compiling would, so call it off the async threads.
    pub fn load(bytes: &[u8], limits: Limits) -> Result<Self, Error> {
        if !bytes.starts_with(b"\0asm") {
            return Err(Error::NotWasm);
        }
        let mut config = Config::default();
        // A start function could not be paused.
        config.consume_fuel(true).allow_start_fn(false).ignore_custom_sections(true);
        config.compilation_mode(CompilationMode::Eager).set_max_recursion_depth(4096);
        let code = wasmi::Module::new(&Engine::new(&config), bytes)
            .map_err(|cause| Error::Invalid(excerpt(&cause.to_string())))?;

        let (mut imports, mut unknown) = (Vec::new(), Vec::new());
        for import in code.imports() {
            let name = format!("{}.{}", import.module(), import.name());
            let ExternType::Func(ty) = import.ty() else {
                unknown.push(name);
                continue;
            };
            match Import::find(import.module(), import.name(), ty) {
                Some(found) => imports.push((found, ty.clone())),
                None => unknown.push(format!("{name} with {} parameters", ty.params().len())),
            }
        }
        if !unknown.is_empty() {
            return Err(Error::UnknownImports(excerpt(&unknown.join(", "))));
        }
        match (code.get_export("_start"), code.get_export("memory")) {
            (Some(ExternType::Func(start)), Some(ExternType::Memory(_)))
                if start == FuncType::new([], []) => {}
            _ => return Err(Error::Invalid("it must export `_start` and `memory`".into())),
        }

        let has = |wanted| imports.iter().any(|(import, _)| *import == Import::Fx(wanted));
        let persistence = match (has(Fx::JournalFlush), has(Fx::ToolCall)) {
            (true, true) => Persistence::Journal,
            (false, true) => Persistence::Checkpoint,
            (_, false) => Persistence::Document,
        };
        let abilities =
            Abilities { tools: has(Fx::ToolCall), steering: has(Fx::SteeringTake), persistence };
        Ok(Self { code, imports, limits, abilities })
    }
}
