//! The codecs, through the crate's public API.

mod catalog;
mod failures;
mod helpers;
mod histories;
mod images;
mod local_model;
mod providers;
mod refresh;
mod requests;
mod streams;
