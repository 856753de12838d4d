//! An accepted request, in a form that is the same for every API.

use serde_json::Value;

use crate::rules::prefix::Prefix;

/// What a request asked of the model. Scripts decide from it, and tests assert on it.
#[derive(Clone, Debug)]
pub struct Conversation {
    /// The API that it came through.
    pub api: Api,
    /// The model's id.
    pub model: String,
    /// The system prompt.
    pub system: String,
    /// The tools offered.
    pub tools: Vec<Tool>,
    /// The history. Neighbours of one role are joined, and tool results belong to the user.
    pub messages: Vec<Message>,
    /// The limit on output tokens.
    pub max_output: Option<u64>,
    /// The reasoning effort, in the API's own spelling.
    pub effort: Option<String>,
    /// The `prompt_cache_key`.
    pub cache_key: Option<String>,
    /// How many reasoning blocks the API dropped without an error, because what came before them had changed.
    pub dropped_reasoning: usize,
    /// How often this very request came before. Set by a [`Ledger`](crate::rules::Ledger).
    pub attempt: usize,
    /// Prompt tokens found in the cache. Set by a [`Ledger`](crate::rules::Ledger).
    pub cache_read_tokens: u64,
    /// Prompt tokens written to the cache. Set by a [`Ledger`](crate::rules::Ledger).
    pub cache_write_tokens: u64,
    pub(crate) prefix: Prefix,
    /// How the API names each dropped block.
    pub(crate) dropped: Vec<String>,
    /// Whether the request opted in to what some APIs otherwise leave out of the stream.
    pub(crate) wants_usage: bool,
    pub(crate) wants_reasoning_text: bool,
    pub(crate) wants_stream: bool,
}

/// A model API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    /// Anthropic Messages.
    Messages,
    /// OpenAI Responses.
    Responses,
    /// Chat Completions.
    Chat,
    /// Google Gemini.
    Gemini,
}

/// A tool's definition.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
}

/// All that one side said before the other spoke.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Message {
    pub role: Role,
    pub parts: Vec<Part>,
}

/// Who speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Role {
    User,
    Assistant,
    /// A system message in mid-history.
    System,
}

/// A piece of a message.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Part {
    Text(String),
    Reasoning(String),
    Image(Image),
    Call(Call),
    Result(ToolResult),
}

/// An image that was decoded and measured.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Image {
    pub media_type: String,
    pub width: usize,
    pub height: usize,
    pub bytes: usize,
}

/// A tool call in the history.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub input: Value,
}

/// The result of a call.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    /// The call that it answers.
    pub call: Call,
    /// Its text.
    pub output: String,
    /// Always false on Responses and Chat Completions, which have no such flag.
    pub is_error: bool,
    /// Always empty on Chat Completions, where images follow as the user's.
    pub images: Vec<Image>,
}

impl Api {
    /// All four.
    pub const ALL: [Api; 4] = [Api::Messages, Api::Responses, Api::Chat, Api::Gemini];

    /// A model of this API as Outboard names it: `provider/id`.
    pub fn model(self) -> &'static str {
        match self {
            Api::Messages => "anthropic/claude-sonnet-5-6",
            Api::Responses => "openai/gpt-6.2-sol",
            Api::Chat => "compat/stand-in",
            Api::Gemini => "google/gemini-3.8-flash",
        }
    }
}

impl Conversation {
    /// Every block of text on the user's side, oldest first.
    pub fn user_texts(&self) -> Vec<&str> {
        self.said_by(Role::User).flat_map(Message::texts).collect()
    }

    /// The newest block of text on the user's side that is not a `<notice>`, or `""`.
    pub fn last_user_text(&self) -> &str {
        self.said_by(Role::User)
            .flat_map(Message::texts)
            .rfind(|text| !is_notice(text))
            .unwrap_or_default()
    }

    /// Every block of text that the model wrote, oldest first.
    pub fn assistant_texts(&self) -> Vec<&str> {
        self.said_by(Role::Assistant).flat_map(Message::texts).collect()
    }

    /// The reasoning that was replayed and kept.
    pub fn reasoning(&self) -> Vec<&str> {
        self.parts()
            .filter_map(|part| if let Part::Reasoning(text) = part { Some(&**text) } else { None })
            .collect()
    }

    /// Every call, oldest first.
    pub fn calls(&self) -> Vec<&Call> {
        self.parts()
            .filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None })
            .collect()
    }

    /// Every result, oldest first.
    pub fn results(&self) -> Vec<&ToolResult> {
        self.parts().filter_map(Part::result).collect()
    }

    /// The results after [`last_user_text`](Self::last_user_text).
    pub fn results_since_user(&self) -> Vec<&ToolResult> {
        let since = self
            .messages
            .iter()
            .rposition(|it| it.role == Role::User && !it.texts().all(is_notice));
        self.messages[since.map_or(0, |at| at + 1)..]
            .iter()
            .flat_map(|it| &it.parts)
            .filter_map(Part::result)
            .collect()
    }

    /// The results of the model's latest reply.
    pub fn latest_results(&self) -> Vec<&ToolResult> {
        self.unanswered().iter().flat_map(|it| &it.parts).filter_map(Part::result).collect()
    }

    /// Every image, in messages and in results.
    pub fn images(&self) -> Vec<&Image> {
        self.parts().flat_map(Part::images).collect()
    }

    /// The names of the tools offered, in order.
    pub fn tool_names(&self) -> Vec<&str> {
        self.tools.iter().map(|tool| &*tool.name).collect()
    }

    /// How many replies of the model the history holds.
    pub fn replies(&self) -> usize {
        self.said_by(Role::Assistant).count()
    }

    /// How many replies follow the newest user text that contains `needle`, if there is such a text.
    pub fn replies_since(&self, needle: &str) -> Option<usize> {
        let (message, _) = self.find_user_text(needle)?;
        Some(self.messages[message..].iter().filter(|it| it.role == Role::Assistant).count())
    }

    /// Whether a user text since the model's latest reply contains `needle`.
    pub fn asks(&self, needle: &str) -> bool {
        self.replies_since(needle) == Some(0)
    }

    /// Whether this is Outboard's request for a summary to compact with.
    pub fn is_summary_request(&self) -> bool {
        self.last_user_text().starts_with("Write a summary of the conversation so far")
    }

    /// Whether the system prompt, a text or a result contains `needle`.
    pub fn mentions(&self, needle: &str) -> bool {
        self.system.contains(needle)
            || self.messages.iter().flat_map(Message::texts).any(|text| text.contains(needle))
            || self.results().iter().any(|result| result.output.contains(needle))
    }

    /// The size of the prompt, cached or not: about a token for four bytes.
    pub fn input_tokens(&self) -> u64 {
        self.prefix.tokens()
    }

    /// How many blocks carry a cache mark.
    pub fn cache_marks(&self) -> usize {
        self.prefix.marks.len()
    }

    /// Whether this request starts with all of `earlier` (model, tools, system prompt and history, down to the order
    /// of keys), apart from cache marks.
    pub fn extends(&self, earlier: &Conversation) -> bool {
        self.prefix.links.starts_with(&earlier.prefix.links)
    }

    pub(crate) fn new(api: Api, model: &str) -> Self {
        Self {
            api,
            model: model.to_owned(),
            system: String::new(),
            tools: Vec::new(),
            messages: Vec::new(),
            max_output: None,
            effort: None,
            cache_key: None,
            dropped_reasoning: 0,
            attempt: 0,
            cache_read_tokens: 0,
            cache_write_tokens: 0,
            prefix: Prefix::new(model),
            dropped: Vec::new(),
            wants_usage: true,
            wants_reasoning_text: true,
            wants_stream: true,
        }
    }

    pub(crate) fn add_tool(&mut self, wire: &Value, tool: Tool) {
        self.prefix.push(
            "tool",
            wire,
            (tool.description.len() + tool.input_schema.to_string().len()) as u64 / 4,
        );
        self.tools.push(tool);
    }

    pub(crate) fn add_system(&mut self, wire: &Value, text: &str) {
        self.prefix.push("system", wire, text.len() as u64 / 4);
        self.system.push_str(text);
    }

    /// Adds one block or item of the request, which reads as `parts`.
    pub(crate) fn add(&mut self, role: Role, wire: &Value, parts: Vec<Part>) {
        let label = if role == Role::Assistant { "assistant" } else { "user" };
        self.prefix.push(label, wire, parts.iter().map(Part::tokens).sum());
        match self.messages.last_mut() {
            Some(last) if last.role == role => last.parts.extend(parts),
            _ => self.messages.push(Message { role, parts }),
        }
    }

    pub(crate) fn drop_reasoning(&mut self, name: String) {
        self.dropped_reasoning += 1;
        self.dropped.push(name);
    }

    /// The indexes of the message and of the text in it.
    pub(crate) fn find_user_text(&self, needle: &str) -> Option<(usize, usize)> {
        self.messages.iter().enumerate().rev().filter(|(_, it)| it.role == Role::User).find_map(
            |(at, message)| {
                let holds = |part: &Part| matches!(part, Part::Text(text) if text.contains(needle));
                Some((at, message.parts.iter().rposition(holds)?))
            },
        )
    }

    fn unanswered(&self) -> &[Message] {
        &self.messages[self
            .messages
            .iter()
            .rposition(|it| it.role == Role::Assistant)
            .map_or(0, |at| at + 1)..]
    }

    fn said_by(&self, role: Role) -> impl DoubleEndedIterator<Item = &Message> {
        self.messages.iter().filter(move |message| message.role == role)
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.messages.iter().flat_map(|message| &message.parts)
    }
}

impl Message {
    /// Its blocks of text.
    pub fn texts(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.parts
            .iter()
            .filter_map(|part| if let Part::Text(text) = part { Some(&**text) } else { None })
    }
}

impl Part {
    fn result(&self) -> Option<&ToolResult> {
        if let Part::Result(result) = self { Some(result) } else { None }
    }

    fn images(&self) -> &[Image] {
        match self {
            Part::Image(image) => std::slice::from_ref(image),
            Part::Result(result) => &result.images,
            _ => &[],
        }
    }

    fn tokens(&self) -> u64 {
        let bytes = match self {
            Part::Text(text) | Part::Reasoning(text) => text.len(),
            Part::Call(call) => call.name.len() + call.input.to_string().len(),
            Part::Result(result) => result.output.len(),
            Part::Image(_) => 0,
        };
        let pictures: usize = self
            .images()
            .iter()
            .map(|it| (it.width.saturating_mul(it.height) / 750).min(1600))
            .sum();
        (bytes / 4 + pictures) as u64
    }
}

fn is_notice(text: &str) -> bool {
    text.starts_with("<notice>")
}
