//! The recent part of the conversation, which a compaction keeps.

use outboard_models::{Image, ToolResult};

use crate::{
    fold::State,
    history::Item,
    summary::{BYTES_PER_TOKEN, shorten},
};

/// A result cut to less than this would say nothing.
const LEAST_RESULT_BYTES: u64 = 200;

/// Everything before this turn's unanswered messages, which reach the model unchanged whatever their size.
pub(crate) fn summarisable(state: &State) -> &[Item] {
    let items = &state.history.items;
    let newest_first =
        items.iter().enumerate().rev().filter(|(_, item)| matches!(item, Item::User { .. }));
    let unanswered = newest_first.take(state.turn.map_or(0, |turn| turn.unanswered_messages));
    &items[..unanswered.last().map_or(items.len(), |(index, _)| index)]
}

/// The unanswered messages, and before them as much as fits in `budget` tokens. A reply and its results are kept or
/// left together. Reasoning is left out, since it was signed over a conversation that is gone.
pub(crate) fn keep(state: &State, budget: u64) -> Vec<Item> {
    let older = summarisable(state);
    let unanswered = &state.history.items[older.len()..];
    let mut budget = budget.saturating_sub(weight(unanswered));
    // Half at most, or compacting a short conversation would free nothing.
    let half = weight(older) / 2;

    let mut kept = vec![unanswered.to_vec()];
    let mut kept_weight = 0;
    let mut end = older.len();
    let unseen_from = state.history.unseen_from();
    for exchange in older.chunk_by(|_, next| matches!(next, Item::Results(_))).rev() {
        let unseen = state.turn.is_some() && end > unseen_from;
        end -= exchange.len();
        let size = weight(exchange);
        kept_weight += size;
        match exchange {
            [Item::Summary(_)] => break,
            _ if size <= budget && (unseen || kept_weight <= half) => kept.push(exchange.to_vec()),
            // The model asked for these and has not read them. Without any of them it would just ask again.
            [reply, Item::Results(results)] if unseen => {
                let cut = cut_to_fit(results, budget.saturating_sub(weight(&exchange[..1])));
                kept.extend(cut.map(|results| vec![reply.clone(), Item::Results(results)]));
                break;
            }
            _ => break,
        }
        budget -= size;
    }
    // Standing notices are repeated, ahead of the summary.
    let items = kept.iter().rev().flatten().filter(|item| !item.is_standing());
    items.map(Item::without_reasoning).collect()
}

fn cut_to_fit(results: &[ToolResult], budget: u64) -> Option<Vec<ToolResult>> {
    let share = budget / results.len().max(1) as u64;
    let bytes =
        Some(share * BYTES_PER_TOKEN).filter(|bytes| *bytes >= LEAST_RESULT_BYTES)? as usize;
    let cut = |result: &ToolResult| {
        let images: u64 = result.images.iter().map(image_weight).sum();
        if result.output.len() as u64 / BYTES_PER_TOKEN + images <= share {
            return result.clone();
        }
        let what = if result.images.is_empty() { "Shortened" } else { "Images left out" };
        let text = shorten(&result.output, bytes);
        let output = format!("{text}\n[{what} to fit the context window. Ask for less at once.]");
        ToolResult { output, is_error: result.is_error, ..ToolResult::default() }
    };
    Some(results.iter().map(cut).collect())
}

/// About how many tokens these take without their reasoning, erring high.
pub(crate) fn weight(items: &[Item]) -> u64 {
    /// What a provider wraps a block in.
    const FRAME: usize = 48;
    let bytes = items.iter().map(|item| match item {
        Item::Notice { standing: true, .. } => 0,
        Item::Summary(text) | Item::Notice { text, .. } | Item::User { text, .. } => {
            FRAME + text.len()
        }
        Item::Reply(reply) => {
            let calls: usize = reply.calls().map(|call| FRAME + call.arguments.len()).sum();
            FRAME + reply.text().len() + calls
        }
        Item::Results(results) => results.iter().map(|result| FRAME + result.output.len()).sum(),
    });
    bytes.sum::<usize>() as u64 / BYTES_PER_TOKEN
        + items.iter().flat_map(Item::images).map(image_weight).sum::<u64>()
}

/// Small and heavy images count for more than their tokens, which keeps a tail clear of the limits on a request's
/// bytes and number of images as well.
fn image_weight(image: &Image) -> u64 {
    let tokens = u64::from(image.width) * u64::from(image.height) / 750;
    tokens.max(image.data.len() as u64 / 400).max(500)
}
