//! Builds axum's router from the table of routes, and runs each request as its route's kind requires.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{Method, Uri};
use axum::response::Response;
use axum::routing::{self, MethodFilter};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use outboard::{Error, ErrorCode};

use crate::app::{App, Mode};
use crate::error::{Result, error_response, internal, invalid, not_found};
use crate::handler::{Context, Extract, Handler};
use crate::idempotency::{self, IdempotencyKey};
use crate::middleware::needs_token;
use crate::openapi::Operation;
use crate::response_budget::ResponseBudget;
use crate::routes::ROUTES;

pub(crate) struct Route {
    pub kind: Kind,
    pub path: &'static str,
    /// The method's name in generated clients.
    pub operation_id: &'static str,
    pub summary: &'static str,
    pub handler: Box<dyn Fn(Context) -> BoxFuture<'static, Result<Response>> + Send + Sync>,
    pub describe: fn(&mut Operation<'_>),
}

/// A route's method and, for a POST, what a repeat or a disconnect does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Get,
    Put,
    Patch,
    Delete,
    /// Runs at most once for each idempotency key.
    Post,
    /// Its handler stores the idempotency key in the same transaction as its effect.
    PostTransactional,
    /// Is safe to run twice, so any failure frees its key for a retry.
    PostIdempotent,
    /// Is cancelled if its client disconnects, unless it has a key.
    PostCancellable,
    /// Takes every method, and gets the request unchanged.
    Any,
}

impl Route {
    pub(crate) fn new<H: Handler<A>, A>(
        kind: Kind,
        path: &'static str,
        handler: H,
        operation_id: &'static str,
        summary: &'static str,
    ) -> Self {
        let handler = Box::new(move |context| handler.call(context));
        Self { kind, path, operation_id, summary, handler, describe: H::describe }
    }
}

impl Kind {
    pub(crate) fn method(self) -> Method {
        match self {
            Self::Get | Self::Any => Method::GET,
            Self::Put => Method::PUT,
            Self::Patch => Method::PATCH,
            Self::Delete => Method::DELETE,
            Self::Post | Self::PostTransactional | Self::PostIdempotent | Self::PostCancellable => {
                Method::POST
            }
        }
    }
}

/// Adds the API's routes to `router`.
pub(crate) fn add_api(mut router: Router<Arc<App>>) -> Router<Arc<App>> {
    for route in ROUTES.iter() {
        let handler = move |State(app), request| {
            handle(route, app, request).map(|result| result.unwrap_or_else(error_response))
        };
        let methods = match MethodFilter::try_from(route.kind.method()) {
            Ok(method) if route.kind != Kind::Any => routing::on(method, handler),
            _ => routing::any(handler),
        };
        // A wildcard does not match the empty path.
        if let Some((prefix, _)) = route.path.split_once("/{*") {
            router = router.route(prefix, methods.clone());
            router = router.route(&format!("{prefix}/"), methods.clone());
        }
        router = router.route(route.path, methods);
    }
    router.method_not_allowed_fallback(wrong_method).fallback(no_route)
}

async fn handle(route: &'static Route, app: Arc<App>, request: Request) -> Result<Response> {
    let (parts, body) = request.into_parts();
    // Clients without the token must not be able to use up the budget, and the proxy has its own buffer limit.
    let is_budgeted = route.kind != Kind::Any && needs_token(route.path);
    let budget = ResponseBudget::new(&app, parts.extensions.get().filter(|_| is_budgeted));
    let context = Context { app, parts, body, buffered: None, response_budget: budget.clone() };
    let response = match route.kind {
        Kind::Get => read(route, context).await?,
        Kind::Put | Kind::Any => (route.handler)(context).await?,
        _ => write(route, context).await?,
    };
    budget.charge(response).await
}

/// A response that does not fit the budget is dropped and made again later, so that waiting takes no memory.
async fn read(route: &Route, context: Context) -> Result<Response> {
    let (app, parts) = (context.app.clone(), context.parts.clone());
    let response_budget = context.response_budget.clone();
    let response = (route.handler)(context).await?;
    let bytes = response.body().size_hint().exact().unwrap_or_default();
    if response_budget.try_reserve(bytes) {
        return Ok(response);
    }
    drop(response);
    response_budget.reserve(bytes).await?;
    let again = Context { app, parts, body: Body::empty(), buffered: None, response_budget };
    (route.handler)(again).await
}

async fn write(route: &'static Route, mut context: Context) -> Result<Response> {
    // Ignoring the query would carry out another change than the one that was asked for.
    if context.parts.uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(invalid("this route takes no query; any fields go in the JSON body"));
    }
    let key = match route.kind {
        Kind::Post | Kind::PostIdempotent | Kind::PostCancellable => {
            IdempotencyKey::extract(&mut context).await?.0
        }
        _ => None,
    };
    // A caller in this process drops a request as it exits, so the work must stop and clean up then.
    let is_cancellable = route.kind == Kind::PostCancellable || context.app.mode == Mode::InProcess;
    let tasks = context.app.tasks.clone();
    let work = match key {
        Some(key) => idempotency::run_once(route, context, key).boxed(),
        None if is_cancellable => return (route.handler)(context).await,
        None => (route.handler)(context),
    };
    // In a task of its own, so that a disconnect never leaves it half done.
    tasks.spawn(work).await.map_err(|_| internal())?
}

async fn no_route(uri: Uri) -> Response {
    error_response(not_found(format!("there is no route {}; /openapi.json lists them", uri.path())))
}

async fn wrong_method() -> Response {
    let message = "this route does not take that method; the `Allow` header lists those it does";
    error_response(Error::from_code(ErrorCode::MethodNotAllowed, message))
}
