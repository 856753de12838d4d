use serde::Serialize;
use serde_json::{Map, Value};

use crate::{Image, ToolSpec};

/// Writes JSON in pieces, since a history is a list that is never closed. It also keeps count of what it wrote.
#[derive(Default)]
pub(super) struct Json {
    pub(super) bytes: Vec<u8>,
    follows_item: bool,
    pub(super) cache_mark: Option<usize>,
    pub(super) images: usize,
    image_bytes: usize,
    image_tokens: u64,
}

impl Json {
    /// Goes on with a list that may already have items.
    pub(super) fn continuing(follows_item: bool) -> Self {
        Self { bytes: Vec::with_capacity(512), follows_item, ..Self::default() }
    }

    pub(super) fn raw(&mut self, json: &str) -> &mut Self {
        self.bytes.extend_from_slice(json.as_bytes());
        self
    }

    /// Starts an item of a list or an object with `json`, after a comma if one is due.
    pub(super) fn item(&mut self, json: &str) -> &mut Self {
        if self.bytes.last().map_or(self.follows_item, |last| !matches!(last, b'[' | b'{')) {
            self.bytes.push(b',');
        }
        self.raw(json)
    }

    pub(super) fn key(&mut self, name: &str) -> &mut Self {
        self.item("").string(name).raw(":")
    }

    pub(super) fn string(&mut self, text: &str) -> &mut Self {
        self.value(&text)
    }

    pub(super) fn value(&mut self, value: &impl Serialize) -> &mut Self {
        serde_json::to_writer(&mut self.bytes, value)
            .expect("strings, numbers and JSON values serialize to memory");
        self
    }

    /// Adds a list to the open object, unless it would be empty.
    pub(super) fn list<T>(&mut self, key: &str, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        if !items.is_empty() {
            self.key(key).raw("[");
            items.iter().for_each(|item| write(self, item));
            self.raw("]");
        }
    }

    /// Adds `fields` to the open object.
    pub(super) fn fields(&mut self, fields: &Map<String, Value>) -> &mut Self {
        for (name, value) in fields {
            self.key(name).value(value);
        }
        self
    }

    /// Adds a tool's name, description and schema to the open object.
    pub(super) fn tool(&mut self, tool: &ToolSpec, schema_key: &str) -> &mut Self {
        self.key("name").string(&ToolSpec::wire_name(&tool.name));
        self.key("description").string(&tool.description);
        self.key(schema_key).value(&tool.wire_schema())
    }

    /// Closes a block that can carry a cache mark.
    pub(super) fn close_markable(&mut self) -> &mut Self {
        self.cache_mark = Some(self.bytes.len());
        self.raw("}")
    }

    /// The image's base64, as a string.
    pub(super) fn image_data(&mut self, image: &Image) -> &mut Self {
        self.count(image).string(&image.data)
    }

    pub(super) fn image_url(&mut self, image: &Image) -> &mut Self {
        self.count(image).string(&format!("data:{};base64,{}", image.media_type, image.data))
    }

    fn count(&mut self, image: &Image) -> &mut Self {
        const PIXELS_PER_TOKEN: u64 = 750;
        self.images += 1;
        self.image_bytes += image.data.len();
        self.image_tokens +=
            (u64::from(image.width) * u64::from(image.height) / PIXELS_PER_TOKEN).max(85);
        self
    }

    /// A token for every four ASCII bytes, or three others.
    pub(super) fn estimated_tokens(&self) -> u64 {
        let other = if self.bytes.is_ascii() {
            0
        } else {
            self.bytes.iter().filter(|byte| !byte.is_ascii()).count()
        };
        let ascii = (self.bytes.len() - self.image_bytes).saturating_sub(other);
        (ascii.div_ceil(4) + other / 3) as u64 + self.image_tokens
    }
}
