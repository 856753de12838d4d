use std::time::Duration;

use outboard_sandbox::Sandbox;
use serde_json::Value;

use crate::catalog::TOOLS;
use crate::input::{Input, nearest};
use crate::masking::{mask_live, mask_output, refuse_mask, secrets_before};
use crate::text::excerpt;
use crate::tool::Action;
use crate::unstable::touched_path;
use crate::{
    Access, Definition, Group, SandboxTool, ToolOutput, browser, files, processes, search, shell,
};

/// A set of tools: their definitions for a model, and a dispatcher for its calls. It keeps no state.
#[derive(Clone, Debug)]
pub struct Toolbox {
    groups: Vec<Group>,
}

/// What a call needs besides its input.
#[derive(Default)]
pub struct CallOptions {
    on_output: Option<OnOutput>,
    pub(crate) owner: Option<String>,
    pub(crate) page_timeout: Option<Duration>,
}

pub(crate) type OnOutput = Box<dyn FnMut(&str) + Send>;

impl Default for Toolbox {
    /// The tools that need nothing installed: all but the browser's.
    fn default() -> Self {
        Self::of(&[Group::Shell, Group::Files, Group::Processes])
    }
}

impl Toolbox {
    /// Every tool.
    pub fn all() -> Self {
        Self::of(Group::ALL)
    }

    /// The tools of these groups. Their order is fixed, whatever that of the groups.
    pub fn of(groups: &[Group]) -> Self {
        Self { groups: groups.to_vec() }
    }

    /// Each tool.
    pub fn iter(&self) -> impl Iterator<Item = &'static SandboxTool> + use<> {
        let groups = self.groups.clone();
        let all = TOOLS.iter().chain(&browser::catalog::TOOLS);
        all.filter(move |tool| groups.contains(&tool.group()))
    }

    /// What to tell the model.
    pub fn definitions(&self) -> Vec<Definition> {
        self.iter().map(SandboxTool::definition).collect()
    }

    /// The tool with this name.
    pub fn get(&self, name: &str) -> Option<&'static SandboxTool> {
        self.iter().find(|tool| tool.name == name)
    }

    /// Checks a call's name and input without a sandbox. The error is the output that the call would give.
    pub fn check(&self, name: &str, input: &Value) -> Result<(), ToolOutput> {
        self.find(name)?.check(input)
    }

    /// Runs a call, and masks known secrets in its output. Bad input starts no sandbox. Dropping the future stops a
    /// command, unless the sandbox is a [`once`](Sandbox::once) handle.
    pub async fn call(
        &self,
        sandbox: &Sandbox,
        name: &str,
        input: Value,
        options: CallOptions,
    ) -> ToolOutput {
        let masked = async {
            let tool = self.find(name)?;
            tool.check(&input)?;
            let secrets = secrets_before(sandbox, tool.action, &input).await?;
            let path = touched_path(tool, &input);
            if tool.access() == Access::Writes
                && let Some(why) = refuse_mask(sandbox, &secrets, &input, path.as_deref()).await
            {
                return Err(ToolOutput::error(format!("{name} was not run: {why}")));
            }
            let on_output = options.on_output.map(|show| mask_live(secrets, show));
            let options = CallOptions { on_output, ..options };
            let (Ok(output) | Err(output)) = self.run(sandbox, tool, &input, options).await;
            Ok(mask_output(sandbox, tool.action, &input, output).await)
        };
        masked.await.unwrap_or_else(|refusal| refusal)
    }

    async fn run(
        &self,
        sandbox: &Sandbox,
        tool: &SandboxTool,
        input: &Value,
        options: CallOptions,
    ) -> Result<ToolOutput, ToolOutput> {
        let input = &Input::check(tool, input)?;
        let output = match tool.action {
            Action::Exec => {
                shell::exec(sandbox, input, options.on_output, self.get("spawn").is_some()).await
            }
            Action::ReadFile => files::read(sandbox, input).await,
            Action::WriteFile => files::write(sandbox, input).await,
            Action::EditFile => files::edit(sandbox, input).await,
            Action::Grep => search::grep(sandbox, input).await,
            Action::Glob => search::glob(sandbox, input).await,
            Action::Spawn => processes::spawn(sandbox, input, options.owner).await,
            Action::ProcessList => processes::list(sandbox).await,
            Action::ProcessOutput => processes::output(sandbox, input).await,
            Action::ProcessInput => processes::input(sandbox, input).await,
            Action::ProcessStop => processes::stop(sandbox, input).await,
            Action::PortUrl => processes::port_url(sandbox, input).await,
            Action::Browser(action) => {
                let request = browser::Request::new(action, input)?;
                return Box::pin(browser::call(sandbox, request, options)).await;
            }
        };
        Ok(output?)
    }

    fn find(&self, name: &str) -> Result<&'static SandboxTool, ToolOutput> {
        self.get(name).ok_or_else(|| {
            let names = || self.iter().map(SandboxTool::name);
            let guess = nearest(name, names()).map(|meant| format!(" Did you mean `{meant}`?"));
            let guess = guess.unwrap_or_default();
            let (name, names) = (excerpt(name, 60), names().collect::<Vec<_>>().join(", "));
            ToolOutput::error(format!("There is no tool `{name}`.{guess} The tools are: {names}."))
        })
    }
}

impl CallOptions {
    /// No live output, and no owner.
    pub fn new() -> Self {
        Self::default()
    }

    /// Calls this with the output of `exec` as it comes, in whole characters. The command waits while it runs.
    #[must_use]
    pub fn on_output(mut self, on_output: impl FnMut(&str) + Send + 'static) -> Self {
        self.on_output = Some(Box::new(on_output));
        self
    }

    /// A label for the process that `spawn` starts, which the sandbox's observer is told. Each owner also has a
    /// tab of its own in the browser.
    #[must_use]
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.owner = Some(owner.into());
        self
    }

    /// How long a page may stay silent before the browser is closed. Default, and at most: 28 s.
    #[must_use]
    pub fn page_timeout(mut self, timeout: Duration) -> Self {
        self.page_timeout = Some(timeout);
        self
    }
}
