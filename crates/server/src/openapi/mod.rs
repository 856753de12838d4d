//! One declaration gives a route and its OpenAPI entry, which is read off the handler's signature.

mod operation;

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{self, MethodFilter, MethodRouter};
use serde_json::{Value, json};

pub(crate) use self::operation::{Describe, Operation};
use self::operation::{Schemas, Signature};
use crate::answer_room::bound_answer;
use crate::app::Shared;
use crate::error::ErrorBody;
use crate::front::needs_token;
use crate::idempotency;
use crate::request::{keep_body_room, refuse_query};

/// What takes the declarations: the router, or the document.
pub(crate) trait Api {
    /// `name` becomes the method's name in generated clients.
    fn route<H, T, A>(&mut self, verb: Verb, path: &str, handler: H, name: &str, summary: &str)
    where
        H: Handler<T, Shared> + Signature<A>,
        T: 'static;
}

pub(crate) struct Routes<'a> {
    pub app: &'a Shared,
    pub router: Router<Shared>,
}

/// A route's method, and how its requests are looked after.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    Get,
    Put,
    Patch,
    Delete,
    Post,
    /// A POST whose handler stores the idempotency key with its effect, in one transaction.
    PostWithKey,
    /// A POST that does no harm if it is done twice, so a failure leaves its key free for another try.
    PostHarmless,
    /// A POST that runs a command, which ends if a client without a key hangs up.
    PostAttended,
    /// Every method, left as it came.
    Any,
}

#[derive(Default)]
pub(crate) struct Document {
    paths: Value,
    schemas: Schemas,
}

impl Api for Routes<'_> {
    fn route<H, T, A>(&mut self, verb: Verb, path: &str, handler: H, _: &str, _: &str)
    where
        H: Handler<T, Shared> + Signature<A>,
        T: 'static,
    {
        let route = match MethodFilter::try_from(verb.method()) {
            Ok(method) if verb != Verb::Any => routing::on(method, handler),
            _ => routing::any(handler),
        };
        self.add(verb, path, route);
    }
}

impl Routes<'_> {
    fn add(&mut self, verb: Verb, path: &str, mut route: MethodRouter<Shared>) {
        if !matches!(verb, Verb::Get | Verb::Put | Verb::Any) {
            route = route.route_layer(from_fn(keep_body_room));
        }
        if matches!(
            verb,
            Verb::Patch | Verb::Delete | Verb::Post | Verb::PostWithKey | Verb::PostHarmless
        ) {
            route = route.route_layer(from_fn_with_state(self.app.clone(), idempotency::finish));
        }
        if matches!(verb, Verb::Post | Verb::PostAttended) {
            route = route.route_layer(from_fn_with_state(self.app.clone(), idempotency::once));
        }
        if matches!(verb, Verb::PostHarmless) {
            route =
                route.route_layer(from_fn_with_state(self.app.clone(), idempotency::until_done));
        }
        if !matches!(verb, Verb::Get | Verb::Put | Verb::Any) {
            route = route.route_layer(from_fn(refuse_query));
        }
        if verb != Verb::Any && needs_token(path) {
            route = route.route_layer(from_fn_with_state(self.app.clone(), bound_answer));
        }
        let mut router = std::mem::take(&mut self.router);
        // A wildcard does not match the empty path.
        if let Some((folder, _)) = path.split_once("/{*") {
            router =
                router.route(folder, route.clone()).route(&format!("{folder}/"), route.clone());
        }
        self.router = router.route(path, route);
    }
}

impl Api for Document {
    fn route<H, T, A>(&mut self, verb: Verb, path: &str, _: H, name: &str, summary: &str)
    where
        H: Handler<T, Shared> + Signature<A>,
        T: 'static,
    {
        let mut operation = Operation::new(&mut self.schemas, verb, path, name, summary);
        H::describe(&mut operation);
        let method = verb.method().as_str().to_lowercase();
        self.paths[path.replace("{*", "{")][method] = operation.finish();
    }
}

impl Verb {
    fn method(self) -> Method {
        match self {
            Self::Get | Self::Any => Method::GET,
            Self::Put => Method::PUT,
            Self::Patch => Method::PATCH,
            Self::Delete => Method::DELETE,
            Self::Post | Self::PostWithKey | Self::PostHarmless | Self::PostAttended => {
                Method::POST
            }
        }
    }
}

impl Document {
    pub(crate) fn finish(mut self) -> Value {
        let error = self.schemas.outputs.subschema_for::<ErrorBody>();
        // No route returns these as JSON, but clients need their types for event streams.
        self.schemas.outputs.subschema_for::<crate::routes::ExecEvent>();
        self.schemas.outputs.subschema_for::<outboard::Delta>();
        json!({
            "openapi": "3.1.0",
            "info": {
                "title": "Outboard",
                "version": env!("CARGO_PKG_VERSION"),
                "description": "Durable agents and their sandboxes. \
                                Expect new fields, event types and enum values. \
                                A request with a field that is not listed is refused.",
                "license": {"name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE")},
            },
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "responses": {"Error": {
                    "description": "The request failed.",
                    "content": {"application/json": {"schema": error}},
                }},
                "schemas": self.schemas.finish(),
            },
        })
    }
}
