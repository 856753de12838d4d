//! Creating, finding, changing and deleting sessions.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use outboard::unstable::limit_wait;
use outboard::{
    Agent, Approval, EndReason, Error, Limits, NewSession, Page, Session, SessionFilter,
    SessionInfo, SessionUpdate, Status, Timestamp, input,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::messages::FirstMessage;
use crate::app::App;
use crate::error::{Result, invalid};
use crate::handler::{Context, Extract};
use crate::openapi::Operation;
use crate::request::{Id, IdempotencyKey, Json, Query, WantsStream, parse_query, present};
use crate::response::{Created, Deleted, JsonOrStream, Reply, event, event_stream};
use crate::response_budget::ResponseBudget;

/// About the size of a session as JSON.
const SESSION_BYTES: u64 = 1024;

/// An agent's fields, and what else a session starts with.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "NewSession", deny_unknown_fields)]
pub(super) struct CreateRequest {
    /// The name of a configured agent to start from.
    agent: Option<String>,
    /// The first message. This is quicker than sending it afterwards.
    message: Option<FirstMessage>,
    /// At most 1024 bytes. By default, the start of the message.
    title: Option<String>,
    /// Labels to list by: at most 64, with keys of 128 bytes and values of 4096.
    metadata: Option<BTreeMap<String, String>>,
    // Read in a second step, since serde neither names nor refuses the fields of a flattened type.
    #[serde(flatten)]
    #[schemars(with = "Agent")]
    fields: Map<String, Value>,
}

/// Changes to a session.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SessionUpdate")]
pub(super) struct UpdateRequest {
    /// A new title.
    title: Option<String>,
    /// Labels to set; null removes one.
    metadata: Option<BTreeMap<String, Option<String>>>,
    /// Limits to set; null removes one.
    limits: Option<LimitChanges>,
    /// Rules to set. They apply to waiting calls too.
    approval: Option<BTreeMap<String, Approval>>,
    repo: Option<RepoChanges>,
    sandbox: Option<outboard::sandbox::SandboxUpdate>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct LimitChanges {
    /// Model calls in one turn; null for the default of 500.
    #[serde(default, deserialize_with = "present")]
    steps_per_turn: Option<Option<NonZeroU32>>,
    /// Seconds in one turn; null for no limit.
    #[serde(default, deserialize_with = "present")]
    seconds_per_turn: Option<Option<NonZeroU32>>,
    /// US dollars for the session and its subagents; null for no budget.
    #[serde(default, deserialize_with = "present")]
    #[schemars(range(min = 0))]
    usd_per_session: Option<Option<f64>>,
    /// How long a provider's transient errors are retried; null for the default of 1800.
    #[serde(default, deserialize_with = "present")]
    retry_seconds: Option<Option<u32>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct RepoChanges {
    /// A new token.
    token: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListQuery {
    /// Only those in this status.
    status: Option<Status>,
    /// Only the subagents of this session.
    parent: Option<String>,
    /// If true, only those that are nobody's subagent.
    roots_only: Option<bool>,
    /// Only those whose last turn ended for this reason.
    last_turn: Option<EndReason>,
    /// Only those that were made after this time.
    created_after: Option<Timestamp>,
    /// The `next` of the page before.
    after: Option<String>,
    /// How many; 100 by default.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
}

pub(super) async fn create(
    app: Arc<App>,
    IdempotencyKey(key): IdempotencyKey,
    Json(body): Json<CreateRequest>,
) -> Result<Created<SessionInfo>> {
    let names = Vec::from_iter(body.fields.keys().cloned());
    let agent = input::from_json(body.fields.into());
    let mut new = NewSession::new(agent.map_err(|error| unknown_field(&names).unwrap_or(error))?);
    new.message = body.message.map(FirstMessage::into_message).transpose()?;
    new.message.iter_mut().for_each(|message| limit_wait(message, app.limits.budget_wait));
    new.metadata = body.metadata.unwrap_or_default();
    (new.base, new.title, new.idempotency_key) = (body.agent, body.title, key);
    Ok(Reply(app.outboard.session(new).await?.info().await?))
}

/// Serde's own error would suggest only an agent's fields, and not those beside them, such as `message`.
fn unknown_field(names: &[String]) -> Option<Error> {
    let schema = schemars::schema_for!(CreateRequest);
    let known = schema.get("properties")?.as_object()?;
    let name = names.iter().find(|name| !known.contains_key(*name))?;
    let known = Vec::from_iter(known.keys().map(String::as_str)).join("`, `");
    Some(invalid(format!("unknown field `{name}`, expected one of `{known}`")))
}

pub(super) async fn list(
    app: Arc<App>,
    filter: SessionFilter,
    WantsStream(wants_stream): WantsStream,
    budget: ResponseBudget,
) -> Result<JsonOrStream<Page<SessionInfo>>> {
    if !wants_stream {
        return Ok(JsonOrStream::Json(app.outboard.sessions(filter).await?));
    }
    let state = (app.outboard.follow_sessions(filter).await?, budget.without_timeout());
    let events = stream::try_unfold(state, async |(mut follower, budget)| {
        let page = follower.next().await?;
        // Streams share the page, but each has its own copy as JSON.
        budget.reserve(page.data.len() as u64 * SESSION_BYTES).await?;
        Ok(Some((event(None, &page), (follower, budget))))
    });
    event_stream(&app, events.boxed()).map(JsonOrStream::Stream)
}

pub(super) async fn get(session: Session) -> Result<Reply<SessionInfo>> {
    Ok(Reply(session.info().await?))
}

pub(super) async fn agent(session: Session) -> Result<Reply<Agent>> {
    Ok(Reply(session.agent().await?))
}

pub(super) async fn update(
    session: Session,
    Json(changes): Json<UpdateRequest>,
) -> Result<Reply<SessionInfo>> {
    let mut update = SessionUpdate::default();
    update.title = changes.title;
    if let Some(changes) = changes.limits {
        let limits = update.limits.insert(Limits::default());
        limits.steps_per_turn = changes.steps_per_turn.flatten();
        limits.seconds_per_turn = changes.seconds_per_turn.flatten();
        limits.usd_per_session = changes.usd_per_session.flatten();
        limits.retry_seconds = changes.retry_seconds.flatten();
        update.clear_steps_per_turn = changes.steps_per_turn == Some(None);
        update.clear_seconds_per_turn = changes.seconds_per_turn == Some(None);
        update.clear_usd_per_session = changes.usd_per_session == Some(None);
        update.clear_retry_seconds = changes.retry_seconds == Some(None);
    }
    update.metadata = changes.metadata.unwrap_or_default();
    update.approval = changes.approval.unwrap_or_default();
    update.repo_token = changes.repo.map(|repo| repo.token);
    update.sandbox = changes.sandbox.unwrap_or_default();
    session.update(update).await?;
    Ok(Reply(session.info().await?))
}

/// By id, since a session whose deletion failed is found in no other way.
pub(super) async fn delete(app: Arc<App>, Id(id): Id) -> Result<Deleted> {
    app.outboard.delete_session(&id).await.map(|()| Deleted)
}

/// A label is `metadata.KEY=VALUE`, or `metadata=KEY=VALUE`, which OpenAPI can describe.
impl Extract for SessionFilter {
    async fn extract(context: &mut Context) -> Result<Self> {
        let mut filter = Self::default();
        let mut rest = form_urlencoded::Serializer::new(String::new());
        let pairs: Vec<(String, String)> =
            parse_query(context.parts.uri.query().unwrap_or_default())?;
        for (name, value) in pairs {
            let (key, value) = if let Some(key) = name.strip_prefix("metadata.") {
                (key, &*value)
            } else if name == "metadata" {
                let wrong = || invalid("`metadata` in the query must have the form KEY=VALUE");
                value.split_once('=').ok_or_else(wrong)?
            } else {
                rest.append_pair(&name, &value);
                continue;
            };
            if filter.metadata.insert(key.to_owned(), value.to_owned()).is_some() {
                return Err(invalid(format!("in the query: duplicate field `metadata.{key}`")));
            }
        }
        let query: ListQuery = parse_query(&rest.finish())?;
        (filter.status, filter.parent) = (query.status, query.parent);
        (filter.last_turn, filter.created_after) = (query.last_turn, query.created_after);
        (filter.after, filter.limit) = (query.after, query.limit);
        filter.roots_only = query.roots_only == Some(true);
        Ok(filter)
    }

    fn describe(operation: &mut Operation<'_>) {
        Query::<ListQuery>::describe(operation);
        operation.parameters.push(json!({
            "name": "metadata",
            "in": "query",
            "description": "Only those with all of these labels, each as `KEY=VALUE`.",
            "schema": {"type": "array", "items": {"type": "string", "pattern": "="}},
        }));
    }
}
