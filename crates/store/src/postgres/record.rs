//! Encodes composite values, and decodes rows.

use tokio_postgres::Row;
use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::{Error, Result};

type Cause = Box<dyn std::error::Error + Sync + Send>;

/// A value of a composite type. The fields that it does not name are null.
#[derive(Debug, Default)]
pub(super) struct Record<'a>(Vec<(&'static str, Box<dyn ToSql + Send + Sync + 'a>)>);

impl<'a> Record<'a> {
    pub(super) fn with(mut self, name: &'static str, value: impl ToSql + Send + Sync + 'a) -> Self {
        self.0.push((name, Box::new(value)));
        self
    }
}

impl ToSql for Record<'_> {
    fn to_sql(&self, composite: &Type, out: &mut BytesMut) -> Result<IsNull, Cause> {
        let Kind::Composite(fields) = composite.kind() else { return Err("not a record".into()) };
        out.extend_from_slice(&i32::try_from(fields.len())?.to_be_bytes());
        for field in fields {
            out.extend_from_slice(&field.type_().oid().to_be_bytes());
            out.extend_from_slice(&(-1_i32).to_be_bytes());
            let start = out.len();
            if let Some((_, value)) = self.0.iter().find(|(name, _)| *name == field.name())
                && let IsNull::No = value.to_sql_checked(field.type_(), out)?
            {
                let length = i32::try_from(out.len() - start)?;
                out[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
        Ok(IsNull::No)
    }

    fn accepts(candidate: &Type) -> bool {
        matches!(candidate.kind(), Kind::Composite(_))
    }

    to_sql_checked!();
}

/// Reads a row's columns in order.
pub(super) struct Columns<'a> {
    row: &'a Row,
    next: usize,
}

impl<'a> Columns<'a> {
    pub(super) fn of(row: &'a Row) -> Self {
        Self { row, next: 0 }
    }

    pub(super) fn value<T: FromSql<'a>>(&mut self) -> Result<T> {
        self.next += 1;
        self.row.try_get(self.next - 1).map_err(|error| Error::Database(error.to_string()))
    }

    pub(super) fn number(&mut self) -> Result<u64> {
        self.value().map(i64::cast_unsigned)
    }

    pub(super) fn optional_number(&mut self) -> Result<Option<u64>> {
        Ok(self.value::<Option<i64>>()?.map(i64::cast_unsigned))
    }

    pub(super) fn numbers(&mut self) -> Result<Vec<u64>> {
        Ok(self.value::<Vec<i64>>()?.into_iter().map(i64::cast_unsigned).collect())
    }

    pub(super) fn text(&mut self) -> Result<String> {
        text(self.value()?)
    }

    pub(super) fn optional_text(&mut self) -> Result<Option<String>> {
        self.value::<Option<_>>()?.map(text).transpose()
    }

    pub(super) fn texts(&mut self) -> Result<Vec<String>> {
        self.value::<Vec<_>>()?.into_iter().map(text).collect()
    }
}

fn text(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| Error::Database("it holds text that is not UTF-8".into()))
}

pub(super) fn bytes<'a>(texts: impl IntoIterator<Item = &'a String>) -> Vec<&'a [u8]> {
    texts.into_iter().map(String::as_bytes).collect()
}
