use serde_json::Value;

use crate::rules::fields::{self, Fields, each, ensure};
use crate::rules::pairing::Pairing;
use crate::rules::prefix::{Verdict, verify};
use crate::rules::{Checked, images, version};
use crate::{Api, Conversation, Image, Part, Role, ToolResult};

const UNANSWERED: &str = "Please ensure that the number of function response parts is equal to the number of \
    function call parts of the function call turn. Unanswered:";
const UNSIGNED: &str = "skip_thought_signature_validator";

pub(in crate::rules) fn check(path: &str, mut body: Value) -> Checked<Conversation> {
    let route =
        path.split_once("/models/").and_then(|(_, rest)| rest.split_once(":streamGenerateContent"));
    let (model, query) = route.ok_or("the path names no model")?;
    ensure!(
        query.split(['?', '&']).any(|pair| pair == "alt=sse"),
        "the stand-in serves only `alt=sse`"
    );
    camel_case(&mut body);
    body.only("contents systemInstruction tools toolConfig generationConfig safetySettings")?;
    let mut conversation = Conversation::new(Api::Gemini, model);
    conversation.wants_reasoning_text =
        body["generationConfig"]["thinkingConfig"]["includeThoughts"] == true;
    let modern = version(model).is_none_or(|version| version >= (3, 0));
    if let Some(config) = body.optional("generationConfig") {
        configure(&mut conversation, config, modern)
            .map_err(|refusal| refusal.within("generationConfig"))?;
    }
    each("tools", body.list("tools")?, |tool| {
        tool.only("functionDeclarations")?;
        each("functionDeclarations", tool.filled_list("functionDeclarations")?, |function| {
            function.only("name description parameters parametersJsonSchema")?;
            let schema = if function.optional("parameters").is_some() {
                "parameters"
            } else {
                "parametersJsonSchema"
            };
            let tool = fields::tool(function, schema, &conversation.tools)?;
            let starts_well =
                tool.name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
            ensure!(
                starts_well,
                "name: Invalid function name. Must start with a letter or an underscore."
            );
            conversation.add_tool(function, tool);
            Ok(())
        })
    })?;
    if let Some(system) = body.optional("systemInstruction") {
        system.only("role parts")?;
        each("systemInstruction.parts", system.filled_list("parts")?, |part| {
            conversation.add_system(part, part.string("text")?);
            Ok(())
        })?;
    }
    let mut reader = Reader { conversation, pairing: Pairing::default(), modern };
    each("contents", body.filled_list("contents")?, |turn| reader.turn(turn))?;
    reader.pairing.check_all_answered(UNANSWERED)?;
    let ends_with_user =
        reader.conversation.messages.last().is_some_and(|last| last.role == Role::User);
    ensure!(ends_with_user, "Requests ending with a model turn are not supported.");
    Ok(reader.conversation)
}

fn configure(conversation: &mut Conversation, config: &Value, modern: bool) -> Checked {
    config.only(
        "maxOutputTokens thinkingConfig temperature topP topK seed stopSequences \
         candidateCount responseMimeType",
    )?;
    conversation.max_output = config.at_least("maxOutputTokens", 1)?;
    let Some(thinking) = config.optional("thinkingConfig") else { return Ok(()) };
    thinking.only("includeThoughts thinkingLevel thinkingBudget")?;
    let level = thinking
        .one_of("thinkingLevel", "MINIMAL LOW MEDIUM HIGH XHIGH minimal low medium high xhigh")?;
    let budget = thinking.optional("thinkingBudget");
    ensure!(level.is_none() || modern, "Thinking level is not supported for this model.");
    ensure!(
        level.is_none() || budget.is_none(),
        "You can only set only one of thinking budget and thinking level."
    );
    ensure!(
        !modern || budget.is_none_or(|it| it != 0),
        "Budget 0 is invalid. This model only works in thinking mode."
    );
    conversation.effort = level.map(str::to_owned);
    Ok(())
}

struct Reader {
    conversation: Conversation,
    pairing: Pairing,
    /// Gemini 3 and later.
    modern: bool,
}

impl Reader {
    fn turn(&mut self, turn: &Value) -> Checked {
        turn.only("role parts")?;
        let role = if turn.one_of("role", "user model")? == Some("model") {
            Role::Assistant
        } else {
            Role::User
        };
        if role == Role::Assistant {
            ensure!(
                !self.conversation.messages.is_empty(),
                "Please ensure that a model turn comes after a user turn."
            );
            self.pairing.check_all_answered(UNANSWERED)?;
        }
        let before = self.conversation.prefix.hash();
        let mut first_call = true;
        each("parts", turn.filled_list("parts")?, |part| {
            part.only("text thought thoughtSignature functionCall functionResponse inlineData")?;
            let signature = part.optional_string("thoughtSignature")?;
            match signature.filter(|it| *it != UNSIGNED).map(|it| verify(it, before, 0, "")) {
                Some(Verdict::Forged) => return Err("Corrupted thought signature.".into()),
                Some(Verdict::OtherPrefix) => {
                    return Err("Thought signature is bound to a different conversation.".into());
                }
                _ => {}
            }
            let data = ["text", "functionCall", "functionResponse", "inlineData"];
            let data: Vec<&str> =
                data.into_iter().filter(|name| part.optional(name).is_some()).collect();
            let read = match (&data[..], role) {
                (["text"], _) => match part.string("text")?.to_owned() {
                    text if text.is_empty() && signature.is_some() => None,
                    text if text.is_empty() => {
                        return Err("text: Unable to submit request because it is empty".into());
                    }
                    text if part["thought"] == true => Some(Part::Reasoning(text)),
                    text => Some(Part::Text(text)),
                },
                (["functionCall"], Role::Assistant) => {
                    let needs_signature = std::mem::take(&mut first_call) && self.modern;
                    ensure!(
                        !needs_signature || signature.is_some(),
                        "Function call is missing a thought_signature."
                    );
                    Some(self.call(&part["functionCall"])?)
                }
                (["functionResponse"], Role::User) => Some(self.result(&part["functionResponse"])?),
                (["inlineData"], _) => Some(Part::Image(image(part)?)),
                _ => {
                    return Err(
                        "a part must have one field of data, of a kind that suits its turn's role"
                            .into(),
                    );
                }
            };
            self.conversation.add(role, part, read.into_iter().collect());
            Ok(())
        })?;
        if role == Role::User { self.pairing.check_all_answered(UNANSWERED) } else { Ok(()) }
    }

    fn call(&mut self, call: &Value) -> Checked<Part> {
        call.only("id name args")?;
        let input = if call.optional("args").is_some() {
            call.object("args")?.clone()
        } else {
            serde_json::json!({})
        };
        ensure!(!call.string("name")?.is_empty(), "name: Name cannot be empty.");
        self.pairing.open(
            call.optional_string("id")?.unwrap_or_default(),
            call.string("name")?,
            input,
        )
    }

    fn result(&mut self, result: &Value) -> Checked<Part> {
        result.only("id name response parts")?;
        let (name, response) = (result.string("name")?, result.object("response")?);
        let call = self
            .pairing
            .close(result.optional_string("id")?.unwrap_or_default())
            .filter(|call| call.name == name);
        let call = call.ok_or("Please ensure that function response turn comes immediately after a function call turn.")?;
        let images = each("parts", result.list("parts")?, image)?;
        ensure!(
            images.is_empty() || self.modern,
            "Multimodal function responses are not supported for this model."
        );
        let error = response.optional("error");
        let output = error.or(response.optional("output")).unwrap_or(response);
        let output = output.as_str().map_or_else(|| output.to_string(), str::to_owned);
        Ok(Part::Result(ToolResult { call, output, is_error: error.is_some(), images }))
    }
}

fn image(part: &Value) -> Checked<Image> {
    let data = part.object("inlineData")?;
    data.only("mimeType data displayName")?;
    let image = images::decode(data.string("mimeType")?, data.string("data")?)?;
    ensure!(image.media_type != "image/gif", "Unsupported MIME type: image/gif");
    Ok(image)
}

/// The API takes its own field names in either spelling. What callers define is left alone.
fn camel_case(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(camel_case),
        Value::Object(fields) => {
            for (name, mut field) in std::mem::take(fields) {
                let mut words = name.split('_');
                let mut camel = words.next().unwrap_or_default().to_owned();
                for mut letters in words.map(str::chars) {
                    camel.extend(letters.next().map(|first| first.to_ascii_uppercase()));
                    camel.extend(letters);
                }
                if !matches!(&*camel, "args" | "response" | "parameters" | "parametersJsonSchema") {
                    camel_case(&mut field);
                }
                fields.insert(camel, field);
            }
        }
        _ => {}
    }
}
