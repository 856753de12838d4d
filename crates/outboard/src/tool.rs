use std::any::Any;
use std::fmt::{self, Display};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use outboard_api::FunctionTool;
use outboard_models::{ToolResult, ToolSpec};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A Rust function that a model can call. It runs in the backend and needs no sandbox.
///
/// ```
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Order {
///     /// The number on the receipt.
///     id: u32,
/// }
///
/// let tool = outboard::Tool::new("look_up_order", "Finds where an order is.", async |order: Order| {
///     Ok::<_, std::io::Error>(format!("Order {} left the depot today.", order.id))
/// })
/// .read_only();
/// ```
#[derive(Clone)]
pub struct Tool {
    pub(crate) spec: Arc<ToolSpec>,
    pub(crate) safety: Safety,
    pub(crate) function:
        Arc<dyn Fn(CallContext, Value) -> BoxFuture<'static, ToolResult> + Send + Sync>,
}

/// Which call a [`Tool`] is serving.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct CallContext {
    /// The session's id.
    pub session: String,
    /// The call's id. With the session's it makes an idempotency key: a repeat after a crash has the same.
    pub call: String,
}

/// What running a tool twice, or early, would do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Safety {
    ReadOnly,
    Repeatable,
    Once,
}

impl Tool {
    /// Makes a tool of `function`. The model sees the schema of its input, doc comments included.
    ///
    /// A string result is passed on as it is, and anything else as JSON; an error's text is passed
    /// on as a failed result. The function runs at most once for a call: if the backend dies
    /// meanwhile, the model is told that the outcome is unknown. Cancelling a turn drops its future.
    pub fn new<I, O, E, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema,
        O: Serialize + 'static,
        E: Display + 'static,
        F: Future<Output = Result<O, E>> + Send + 'static,
    {
        Self::with_context(name, description, move |_, input| function(input))
    }

    /// Like [`Tool::new`], for a function that needs to know its session or call.
    pub fn with_context<I, O, E, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(CallContext, I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema,
        O: Serialize + 'static,
        E: Display + 'static,
        F: Future<Output = Result<O, E>> + Send + 'static,
    {
        let function = move |context, input| match crate::input::from_json(input) {
            Ok(input) => function(context, input).map(result_of).boxed(),
            Err(error) => ready(ToolResult::error(format!("Invalid input: {error}"))).boxed(),
        };
        let (name, description) = (name.into(), description.into());
        let spec = ToolSpec { name, description, input_schema: schema_of::<I>() };
        Self { spec: Arc::new(spec), safety: Safety::Once, function: Arc::new(function) }
    }

    /// Replaces the schema that the model sees, for a function that takes a `serde_json::Value`.
    #[must_use]
    pub fn input_schema(mut self, schema: Value) -> Self {
        Arc::make_mut(&mut self.spec).input_schema = schema;
        self
    }

    /// Says that it changes nothing. Such calls run side by side, start without waiting for the
    /// disk, and run again after a crash.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { safety: Safety::ReadOnly, ..self }
    }

    /// Says that it is safe to run twice, so that a call cut off by a crash runs again.
    #[must_use]
    pub fn repeatable(self) -> Self {
        Self { safety: Safety::Repeatable, ..self }
    }
}

impl FunctionTool for Tool {}

pub(crate) fn tools_in(functions: &[Arc<dyn FunctionTool>]) -> impl Iterator<Item = &Tool> {
    functions.iter().filter_map(|tool| (&**tool as &dyn Any).downcast_ref())
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tool").field("name", &self.spec.name).finish_non_exhaustive()
    }
}

fn schema_of<I: JsonSchema>() -> Value {
    // Not every provider follows `$ref`.
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<I>();
    schema.remove("title");
    schema.to_value()
}

fn result_of(result: Result<impl Serialize, impl Display>) -> ToolResult {
    let (text, is_error) = match result.map(serde_json::to_value) {
        Ok(Ok(Value::String(text))) => (text, false),
        Ok(Ok(value)) => (value.to_string(), false),
        Ok(Err(error)) => (format!("The tool's result is not JSON: {error}"), true),
        Err(error) => (format!("{error:#}"), true),
    };
    ToolResult { output: outboard_tools::clip(text), is_error, ..ToolResult::default() }
}
