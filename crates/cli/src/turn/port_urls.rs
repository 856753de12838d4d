use outboard::EventKind;
use outboard::sandbox::State;

/// The URLs that the agent has given out since its sandbox last woke.
#[derive(Default)]
pub(crate) struct PortUrls(pub Vec<String>);

impl PortUrls {
    pub(crate) fn hear(&mut self, event: &EventKind) {
        match event {
            EventKind::ToolFinished { name, output, is_error: false, .. } if name == "port_url" => {
                let url = output.lines().next().map(str::to_owned);
                self.0.extend(url.filter(|url| !self.0.contains(url)));
            }
            EventKind::SandboxState { state: State::Asleep | State::Lost, .. } => self.0.clear(),
            _ => {}
        }
    }
}
