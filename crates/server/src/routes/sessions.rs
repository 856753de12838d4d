//! Making, finding, changing and deleting sessions.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::LazyLock;

use axum::Extension;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use futures_util::stream;
use outboard::unstable::{Room, limit_wait};
use outboard::{
    Agent, Approval, EndReason, Limits, NewSession, Page, SessionFilter, SessionInfo,
    SessionUpdate, Status, Timestamp, input,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::messages::FirstMessage;
use crate::answer_room::AnswerRoom;
use crate::app::{Shared, State};
use crate::error::{ApiError, Result};
use crate::openapi::{Describe, Operation};
use crate::reply::{Created, Deleted, OrStream, Reply};
use crate::request::{Id, InSession, Json, Key, Query, Streaming, given, parse_query};

/// About the size of a session as JSON.
const SESSION_BYTES: usize = 1024;

/// An agent's fields, and what else a session starts with.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "NewSession", deny_unknown_fields)]
pub(super) struct Creation {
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
pub(super) struct Changes {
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
    #[serde(default, deserialize_with = "given")]
    #[schemars(!default)]
    steps_per_turn: Option<Option<NonZeroU32>>,
    /// Seconds in one turn; null for no limit.
    #[serde(default, deserialize_with = "given")]
    #[schemars(!default)]
    seconds_per_turn: Option<Option<NonZeroU32>>,
    /// US dollars for the session and its subagents; null for no budget.
    #[serde(default, deserialize_with = "given")]
    #[schemars(!default, range(min = 0))]
    usd_per_session: Option<Option<f64>>,
    /// How long a provider's passing trouble is waited out; null for the default of 1800.
    #[serde(default, deserialize_with = "given")]
    #[schemars(!default)]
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
struct Conditions {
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

/// The query of the list, whose `metadata.KEY` parameters no struct can name.
pub(super) struct Filter(SessionFilter);

pub(super) async fn create(
    app: State,
    Key(key): Key,
    Json(body): Json<Creation>,
) -> Result<Created<SessionInfo>> {
    static FIELDS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let schema = schemars::schema_for!(Creation).to_value();
        schema["properties"].as_object().into_iter().flat_map(Map::keys).cloned().collect()
    });
    if let Some(name) = body.fields.keys().find(|name| !FIELDS.contains(name)) {
        let known = FIELDS.join("`, `");
        return Err(ApiError::invalid(format!(
            "unknown field `{name}`, expected one of `{known}`"
        )));
    }
    let mut new = NewSession::new(input::from_json(body.fields.into())?);
    new.message = body.message.map(FirstMessage::read).transpose()?;
    new.message.iter_mut().for_each(|message| limit_wait(message, app.limits.budget_wait));
    new.metadata = body.metadata.unwrap_or_default();
    (new.base, new.title, new.idempotency_key) = (body.agent, body.title, key);
    Ok(Reply(app.outboard.session(new).await?.info().await?))
}

pub(super) async fn list(
    app: State,
    Filter(filter): Filter,
    streaming: Streaming,
    Extension(room): Extension<AnswerRoom>,
) -> Result<OrStream<Page<SessionInfo>>> {
    if !streaming.wanted {
        return Ok(OrStream::Once(app.outboard.sessions(filter).await?));
    }
    let state = (app.outboard.follow_sessions(filter).await?, room.unhurried());
    let pages = stream::unfold(state, async |(mut follower, room)| {
        let page = follower.next().await.ok()?;
        // Streams share the page, but each has its own copy as JSON.
        room.reserve(page.data.len() * SESSION_BYTES).await.ok()?;
        Some(((None, page), (follower, room)))
    });
    OrStream::stream(&app, pages)
}

pub(super) async fn get(InSession(session): InSession) -> Result<Reply<SessionInfo>> {
    Ok(Reply(session.info().await?))
}

pub(super) async fn agent(InSession(session): InSession) -> Result<Reply<Agent>> {
    Ok(Reply(session.agent().await?))
}

pub(super) async fn update(
    InSession(session): InSession,
    Json(changes): Json<Changes>,
) -> Result<Reply<SessionInfo>> {
    let mut update = SessionUpdate::default();
    update.title = changes.title;
    if let Some(LimitChanges { steps_per_turn, seconds_per_turn, usd_per_session, retry_seconds }) =
        changes.limits
    {
        let mut limits = Limits::default();
        (limits.steps_per_turn, limits.usd_per_session) =
            (steps_per_turn.flatten(), usd_per_session.flatten());
        limits.retry_seconds = retry_seconds.flatten();
        limits.seconds_per_turn = seconds_per_turn.flatten();
        update.limits = Some(limits);
        update.clear_retry_seconds = matches!(retry_seconds, Some(None));
        update.clear_seconds_per_turn = matches!(seconds_per_turn, Some(None));
        update.clear_steps_per_turn = matches!(steps_per_turn, Some(None));
        update.clear_usd_per_session = matches!(usd_per_session, Some(None));
    }
    update.metadata = changes.metadata.unwrap_or_default();
    update.approval = changes.approval.unwrap_or_default();
    update.repo_token = changes.repo.map(|repo| repo.token);
    update.sandbox = changes.sandbox.unwrap_or_default();
    session.update(update).await?;
    Ok(Reply(session.info().await?))
}

/// By id, since a session whose deletion failed is found in no other way.
pub(super) async fn delete(app: State, Id(id): Id) -> Result<Deleted> {
    app.outboard.delete_session(&id).await?;
    Ok(Deleted)
}

impl FromRequestParts<Shared> for Filter {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self> {
        let mut filter = SessionFilter::default();
        let mut rest = form_urlencoded::Serializer::new(String::new());
        let pairs: Vec<(String, String)> = parse_query(parts.uri.query().unwrap_or_default())?;
        for (name, value) in pairs {
            let Some(key) = name.strip_prefix("metadata.") else {
                rest.append_pair(&name, &value);
                continue;
            };
            if filter.metadata.insert(key.to_owned(), value).is_some() {
                return Err(ApiError::invalid(format!("in the query: duplicate field `{name}`")));
            }
        }
        let Conditions { status, parent, roots_only, last_turn, created_after, after, limit } =
            parse_query(&rest.finish())?;
        (filter.status, filter.parent, filter.roots_only) =
            (status, parent, roots_only == Some(true));
        (filter.last_turn, filter.created_after) = (last_turn, created_after);
        (filter.after, filter.limit) = (after, limit);
        Ok(Self(filter))
    }
}

impl Describe for Filter {
    fn describe(operation: &mut Operation<'_>) {
        Query::<Conditions>::describe(operation);
    }
}
