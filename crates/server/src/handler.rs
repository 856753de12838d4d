//! Handlers are async functions. Their signature both parses the request and gives their OpenAPI entry.
//!
//! axum's own `Handler` would instantiate a stack of services for each function. Here each becomes one boxed future.

use std::sync::Arc;

use axum::body::Body;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::future::BoxFuture;

use crate::app::App;
use crate::error::Result;
use crate::openapi::Operation;
use crate::request::BufferedBody;
use crate::response_budget::ResponseBudget;

/// One request. It lives until its handler returns.
pub(crate) struct Context {
    pub app: Arc<App>,
    pub parts: Parts,
    pub body: Body,
    /// Set once `body` has been read into memory.
    pub buffered: Option<BufferedBody>,
    pub response_budget: ResponseBudget,
}

/// A handler's argument.
pub(crate) trait Extract: Sized + Send {
    fn extract(context: &mut Context) -> impl Future<Output = Result<Self>> + Send;

    fn describe(_: &mut Operation<'_>) {}
}

/// A handler's result.
pub(crate) trait Respond {
    fn respond(self) -> Response;

    fn describe(operation: &mut Operation<'_>);
}

pub(crate) trait Handler<Arguments>: Copy + Send + Sync + 'static {
    fn call(self, context: Context) -> BoxFuture<'static, Result<Response>>;

    fn describe(operation: &mut Operation<'_>);
}

macro_rules! impl_handler {
    ($($argument:ident),*) => {
        impl<Function, Running, Output, $($argument: Extract),*> Handler<($($argument,)*)> for Function
        where
            Function: Fn($($argument),*) -> Running + Copy + Send + Sync + 'static,
            Running: Future<Output = Result<Output>> + Send,
            Output: Respond,
        {
            #[allow(unused_mut, unused_variables, reason = "a handler may take no arguments")]
            fn call(self, mut context: Context) -> BoxFuture<'static, Result<Response>> {
                Box::pin(async move {
                    self($($argument::extract(&mut context).await?),*).await.map(Output::respond)
                })
            }

            fn describe(operation: &mut Operation<'_>) {
                $($argument::describe(operation);)*
                Output::describe(operation);
            }
        }
    };
}

impl_handler!();
impl_handler!(A);
impl_handler!(A, B);
impl_handler!(A, B, C);
impl_handler!(A, B, C, D);
impl_handler!(A, B, C, D, E);
impl_handler!(A, B, C, D, E, F);
impl_handler!(A, B, C, D, E, F, G);
