//! The methods on an open session. Each checks all its params before it changes anything.

use std::collections::BTreeMap;

use outboard_api::{self as api, DeltaKind};
use outboard_engine::{self as engine, Inbound, Input, Purpose, Timestamp, WhenBusy};
use outboard_models::{Delta, Failure, Image, ToolResult, Usage};
use serde_json::json;

use crate::answer::{Answer, HostEffect};
use crate::error::{Code, Error, Result, require};
use crate::params::Params;
use crate::session::{ModelRequest, Session};

const METHODS: &str = "describe, open, restore, close, prompt, steer, cancel, compact, approve, tick, tool_result, \
    model_data, model_end, model_refused, model_failed";

pub(crate) fn check_name(name: &str) -> Result<()> {
    if METHODS.split(", ").any(|known| known == name) { Ok(()) } else { Err(unknown(name)) }
}

fn unknown(name: &str) -> Error {
    Code::UnknownMethod.error(format!("unknown method `{name:.64}`; the methods are: {METHODS}"))
}

/// What the call means to the engine, if anything.
pub(crate) fn read(
    name: &str,
    session: &mut Session,
    now: Timestamp,
    mut params: Params,
    payload: &[u8],
    answer: &mut Answer,
) -> Result<Option<Input>> {
    Ok(match name {
        "prompt" | "steer" => {
            let when_busy = if name == "steer" { WhenBusy::Steer } else { WhenBusy::Queue };
            let item = session.enqueue(message(session, params, when_busy)?);
            answer.message = Some(item.id.clone());
            Some(Input::Inbox(item))
        }
        "cancel" | "compact" => {
            params.finish()?;
            let command = if name == "cancel" { Inbound::Cancel } else { Inbound::Compact };
            Some(Input::Inbox(session.enqueue(command)))
        }
        "approve" => Some(Input::Inbox(session.enqueue(decision(session, params)?))),
        "tick" => params.finish().map(|()| Some(Input::Tick))?,
        "tool_result" => {
            let call = params.required("call")?;
            let result = ToolResult {
                output: params.required("output")?,
                is_error: params.or_default("is_error")?,
                images: images(&mut params)?,
                attachments: Vec::new(),
            };
            params.finish().map(|()| Some(Input::CallFinished { call, result }))?
        }
        "model_data" => feed(session, request(params)?, payload, answer),
        "model_end" => end(session, request(params)?, None),
        "model_refused" => {
            let status = params.required("status")?;
            let headers: BTreeMap<String, String> = params.or_default("headers")?;
            let (model, headers) = (session.engine.model(), Vec::from_iter(headers));
            let failure = Failure::from_response(model, status, &headers, payload, now.0 / 1000);
            end(session, request(params)?, Some(failure))
        }
        "model_failed" => {
            let message: String = params.required("message")?;
            let failure = match params.optional::<String>("fatal")? {
                Some(code) => Failure::fatal(&code, message),
                None => Failure::transport(message),
            };
            end(session, request(params)?, Some(failure))
        }
        _ => return Err(unknown(name)),
    })
}

fn message(session: &Session, mut params: Params, when_busy: WhenBusy) -> Result<Inbound> {
    let (text, images): (String, _) = (params.required("text")?, images(&mut params)?);
    require(!text.trim().is_empty() || !images.is_empty(), "`text` is blank")?;
    let model = params.optional::<String>("model")?.map(|name| session.agent.model(&name));
    let (model, effort) = (model.transpose()?, params.optional("effort")?);
    params.finish().map(|()| Inbound::Message { text, images, when_busy, model, effort })
}

fn images(params: &mut Params) -> Result<Vec<Image>> {
    const TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
    let images: Vec<Image> = params.or_default("images")?;
    for Image { media_type, data, .. } in &images {
        require(
            TYPES.contains(&media_type.as_str()),
            format_args!("an image's `media_type` must be one of: {}", TYPES.join(", ")),
        )?;
        let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
        require(
            !data.is_empty() && data.bytes().all(is_base64),
            "an image's `data` must be standard base64, with no prefix or line breaks",
        )?;
    }
    Ok(images)
}

fn decision(session: &Session, mut params: Params) -> Result<Inbound> {
    let (call, reason) = (params.required("call")?, params.optional("reason")?);
    let answer = match params.required("approve")? {
        true => engine::Answer::Approve,
        false => engine::Answer::Deny { reason },
    };
    params.finish()?;
    session.engine.check_answer(call, &answer).map_err(|why| Code::NotWaiting.error(why))?;
    Ok(Inbound::Answer { call, answer })
}

/// The last param of the `model_` methods.
fn request(mut params: Params) -> Result<u64> {
    let request = params.required("request")?;
    params.finish().map(|()| request)
}

/// Bytes of a request that is over are ignored.
fn feed(session: &mut Session, request: u64, bytes: &[u8], answer: &mut Answer) -> Option<Input> {
    let in_flight = session.in_flight.as_mut().filter(|it| it.number == request)?;
    let mut deltas = Vec::new();
    let failure = in_flight.streamed.feed(&mut in_flight.decoder, bytes, &mut deltas).err();
    session.engine.set_streamed(in_flight.streamed.usage().unwrap_or_default());
    *in_flight.had_output.get_or_insert_default() |= !deltas.is_empty();
    if let Purpose::Step { step } = in_flight.purpose {
        let turn = session.engine.turn();
        answer.events.extend(deltas.into_iter().filter_map(|delta| {
            let (kind, text) = match delta {
                Delta::Text(text) => (DeltaKind::Text, text),
                Delta::Reasoning(text) => (DeltaKind::Reasoning, text),
                Delta::CallNamed(_) => return None,
            };
            Some(json!(api::Delta::new(turn, step, None, kind, None, text)))
        }));
    }
    if failure.is_some() {
        answer.effects.push(HostEffect::AbortModel { request });
    } else if !in_flight.decoder.is_complete() {
        return None;
    }
    end(session, request, failure)
}

fn end(session: &mut Session, request: u64, failure: Option<Failure>) -> Option<Input> {
    let ModelRequest { id, decoder, had_output, .. } =
        session.in_flight.take_if(|it| it.number == request)?;
    session.was_answered |=
        had_output.is_some() || !failure.as_ref().is_some_and(Failure::is_transport);
    let was_answered = session.was_answered || session.engine.usage().usage != Usage::default();
    let result =
        failure.map_or_else(|| decoder.finish(), Err).map_err(|failure| match had_output {
            Some(had_output) => failure.in_reply(had_output),
            None if was_answered => failure,
            None => failure.never_answered(),
        });
    Some(Input::ModelFinished { request: id, result })
}
