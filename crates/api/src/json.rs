//! Ways to read a JSON value that serde's attributes cannot express.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Value};
use serde_path_to_error::{Path, Segment};

/// Reads settings out of a server's answer, without the fields and enum values that a later release has added. As
/// input, the same types refuse those. For `#[serde(deserialize_with)]`.
pub fn lenient<'de, T: DeserializeOwned, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    let mut value = Value::deserialize(from)?;
    loop {
        let json = Json { value: value.clone(), skips_unknown: true };
        let error = match serde_path_to_error::deserialize(json) {
            Ok(settings) => return Ok(settings),
            Err(error) => error,
        };
        let is_unknown = error.inner().to_string().starts_with("unknown variant");
        if !is_unknown || remove(&mut value, error.path()).is_none() {
            return Err(D::Error::custom(error));
        }
    }
}

fn remove(value: &mut Value, path: &Path) -> Option<Value> {
    let mut segments = path.iter();
    let last = segments.next_back()?;
    let parent = segments.try_fold(value, |value, segment| match segment {
        Segment::Seq { index } => value.get_mut(index),
        _ => value.get_mut(segment.to_string()),
    })?;
    match last {
        Segment::Seq { index } => Some(parent.as_array_mut()?.remove(*index)),
        _ => parent.as_object_mut()?.shift_remove(&last.to_string()),
    }
}

/// Reads a value from a later release as the default. It is for enums that are also input or stored, which
/// `#[serde(other)]` would make accept any word there too.
pub(crate) fn or_default<'de, T: DeserializeOwned + Default, D: Deserializer<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Ok(T::deserialize(Value::deserialize(from)?).unwrap_or_default())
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
        // A lone key is the variant, known or not.
        if self.value.as_object().is_some_and(|fields| fields.len() > 1) {
            self.skip_unknown(variants);
        }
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
