//! Internal to Outboard: neutral messages and the codecs of model providers.
//!
//! A [`Provider`] resolves an id to a [`Model`]. A [`Transcript`] turns a conversation into a [`Request`] for that model,
//! and a [`Decoder`] turns the response's bytes into a [`Reply`] or a [`Failure`]. Nothing here knows a socket, a clock
//! or a key's value.

#![allow(missing_docs)]

mod catalog;
mod cloud;
mod decode;
mod effort;
mod encode;
mod facts;
mod failure;
#[cfg(feature = "images")]
mod fit;
mod message;
mod model;
mod optional;
mod provider;
mod reply;
mod tool;
mod tool_list;

pub use cloud::{Cloud, Variables};
pub use decode::{Decoder, Delta};
pub use encode::{Request, RequestOptions, Transcript};
pub use facts::{FactOverrides, Facts, PriceTier, Prices, Thinking};
pub use failure::{Failure, FailureKind};
#[cfg(feature = "images")]
pub use fit::ImageError;
pub use message::{Image, ToolResult};
pub use model::{Api, Dialect, Flavor, Model};
pub use optional::OptionalField;
pub use outboard_api::Effort;
pub use provider::{Headers, KeyCommand, Provider, ProviderConfig, ProviderError, presets};
pub use reply::{Block, Call, Extra, Reply, Stop, Usage};
pub use tool::ToolSpec;
pub use tool_list::ToolList;
