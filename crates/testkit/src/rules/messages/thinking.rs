//! The forms of thinking that each generation of Claude takes.

use serde_json::Value;

use crate::rules::fields::{Fields, ensure};
use crate::rules::{Checked, Headers, version};

pub(super) struct Generation<'a> {
    model: &'a str,
    version: Option<(u32, u32)>,
}

/// What becomes of a thinking block when what came before it has changed.
#[derive(Clone, Copy)]
pub(super) enum OnMismatch {
    Keep,
    Drop,
    Refuse,
}

impl<'a> Generation<'a> {
    pub(super) fn of(model: &'a str) -> Self {
        Self { model, version: version(model).filter(|_| model.contains("claude")) }
    }

    pub(super) fn is_before(&self, version: (u32, u32)) -> bool {
        self.version.is_some_and(|it| it < version)
    }

    /// Fable 5.1 and the 5.5 models on: they bind thinking to its prefix, and can't be forced to call a tool.
    pub(super) fn binds_thinking(&self) -> bool {
        !self.is_before(if self.model.contains("fable") { (5, 1) } else { (5, 5) })
    }

    /// Whether the stream will hold the text of the thinking, and not only its signature.
    pub(super) fn shows_thinking(&self, body: &Value) -> bool {
        body["thinking"]["display"]
            .as_str()
            .map_or(!self.is_since((4, 7)), |display| display == "summarized")
    }

    pub(super) fn check_effort(&self, body: &Value) -> Checked<Option<String>> {
        let Some(config) = body.optional("output_config") else { return Ok(None) };
        config.only("effort format task_budget")?;
        let allowed = match self.version {
            Some((4, 5)) if self.model.contains("opus") => "low medium high",
            _ if self.is_before((4, 6)) => "",
            Some((4, 6)) => "low medium high max",
            _ => "low medium high xhigh max",
        };
        Ok(config
            .one_of("effort", allowed)
            .map_err(|refusal| refusal.within("output_config"))?
            .map(str::to_owned))
    }

    pub(super) fn check_thinking(
        &self,
        headers: &Headers,
        thinking: &Value,
        max_tokens: u64,
    ) -> Checked<OnMismatch> {
        let kind = thinking.string("type")?;
        let (supported, fields) = match kind {
            "adaptive" => (!self.is_before((4, 6)), "type display block_binding"),
            "enabled" => (!self.is_since((4, 7)), "type budget_tokens display block_binding"),
            "disabled" => (!self.always_thinks(), "type"),
            "between_tools" => {
                (self.model.contains("sonnet") && self.version == Some((5, 5)), "type")
            }
            _ => (false, ""),
        };
        ensure!(supported, "type: \"{kind}\" is not supported for this model");
        thinking.only(fields)?;
        let has_updates =
            headers.get("anthropic-beta").is_some_and(|it| it.contains("thinking-display-updates"));
        thinking.one_of(
            "display",
            if has_updates { "summarized omitted updates" } else { "summarized omitted" },
        )?;
        if kind == "enabled" {
            let budget =
                thinking.at_least("budget_tokens", 1024)?.ok_or("budget_tokens: Field required")?;
            ensure!(
                budget < max_tokens,
                "`max_tokens` must be greater than `thinking.budget_tokens`"
            );
        }
        let Some(binding) = thinking.optional("block_binding") else {
            return Ok(self.on_mismatch());
        };
        let betas = headers.get("anthropic-beta").unwrap_or_default();
        ensure!(
            betas.contains("thinking-binding-controls-2026-08-01"),
            "block_binding: Extra inputs are not permitted"
        );
        binding.only("prefix_mismatch_behavior")?;
        Ok(match binding.one_of("prefix_mismatch_behavior", "error drop_block")? {
            Some("drop_block") if self.binds_thinking() => OnMismatch::Drop,
            _ => self.on_mismatch(),
        })
    }

    pub(super) fn on_mismatch(&self) -> OnMismatch {
        if self.binds_thinking() { OnMismatch::Refuse } else { OnMismatch::Keep }
    }

    fn is_since(&self, version: (u32, u32)) -> bool {
        self.version.is_some_and(|it| it >= version)
    }

    fn always_thinks(&self) -> bool {
        self.model.contains("fable") || !self.model.contains("haiku") && self.is_since((5, 5))
    }
}
