//! Two ways to read a JSON value that serde's attributes cannot express.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Value};

/// Reads settings out of a server's answer, skipping the fields that a later release has added, at any depth. As
/// input, the same types refuse unknown fields. For `#[serde(deserialize_with)]`.
pub fn lenient<'de, T: DeserializeOwned, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    let value = Value::deserialize(from)?;
    T::deserialize(Json { value, skips_unknown: true }).map_err(D::Error::custom)
}

/// JSON in which only an object can stand for a struct. Serde alone also takes a list, as the
/// fields in their order, so that `"sandbox": ["docker"]` would set whichever comes first.
pub(crate) struct Json {
    value: Value,
    skips_unknown: bool,
}

impl Json {
    pub(crate) fn strict(value: Value) -> Self {
        Self { value, skips_unknown: false }
    }

    fn skip_unknown(&mut self, known: &[&str]) {
        if let (true, Value::Object(fields)) = (self.skips_unknown, &mut self.value) {
            fields.retain(|name, _| known.contains(&name.as_str()));
        }
    }
}

impl<'de> Deserializer<'de> for Json {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self { value, skips_unknown } = self;
        let nested = |value| Self { value, skips_unknown };
        match value {
            Value::Array(items) => {
                SeqDeserializer::new(items.into_iter().map(nested)).deserialize_any(visitor)
            }
            Value::Object(fields) => {
                let fields = fields.into_iter().map(|(name, value)| (name, nested(value)));
                MapDeserializer::new(fields).deserialize_any(visitor)
            }
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.value.is_array() {
            return Err(Error::invalid_type(Unexpected::Other("list"), &"an object"));
        }
        self.skip_unknown(fields);
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.value.deserialize_newtype_struct(name, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.skip_unknown(variants);
        self.value.deserialize_enum(name, variants, visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Json {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
