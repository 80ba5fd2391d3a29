//! A frame's named fields (`extFields`), and how typed headers are read from and written to them.

use std::fmt::{self, Write};

use serde::de::{DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{PullFlags, SysFlag};
use crate::{Name, Position, Properties, QueueId, QueueOffset, Timestamp, Verdict};

/// Names and their values. All share one string, so a frame costs two allocations however many
/// fields it has.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fields {
    text: String,
    /// Where each name and each value ends in `text`.
    ends: Vec<[u32; 2]>,
}

impl Fields {
    /// No fields, with room for a typical header's.
    pub fn new() -> Self {
        Self { text: String::with_capacity(512), ends: Vec::with_capacity(16) }
    }

    /// Adds a field, unless `value` is an absent option.
    pub fn push<Value: FieldValue>(&mut self, name: &str, value: &Value) {
        if value.is_present() {
            self.push_with(name, |text| value.write(text));
        }
    }

    /// Adds a field whose value is text.
    pub fn push_text(&mut self, name: &str, value: &str) {
        self.push_with(name, |text| text.push_str(value));
    }

    fn push_with(&mut self, name: &str, write_value: impl FnOnce(&mut String)) {
        self.text.push_str(name);
        let name_end = self.text.len() as u32;
        write_value(&mut self.text);
        self.ends.push([name_end, self.text.len() as u32]);
    }

    /// Each name and value, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.ends.iter().scan(0, |start, &[name_end, value_end]| {
            let (name_end, value_end) = (name_end as usize, value_end as usize);
            let name = &self.text[std::mem::replace(start, value_end)..name_end];
            Some((name, &self.text[name_end..value_end]))
        })
    }

    /// The value of `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().filter(|&(other, _)| other == name).last().map(|(_, value)| value)
    }

    /// The length of all names and values together.
    pub fn text_len(&self) -> usize {
        self.text.len()
    }

    /// Whether there are no fields.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

/// A field that is missing or cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
    /// The frame lacks a field that its code requires.
    #[error("the field {0} is missing")]
    Missing(&'static str),
    /// The field's text is not a value of its type.
    #[error("the field {name} cannot be {value:?}")]
    Invalid {
        /// The field's name.
        name: &'static str,
        /// The start of its text.
        value: String,
    },
}

/// The typed form of a request's or response's fields. [`header!`](crate::header) declares one.
pub trait Header: Sized {
    /// Reads the fields that it knows, and ignores the rest.
    fn from_fields(fields: &Fields) -> Result<Self, FieldError>;
    /// Writes the fields, each under the first of its names.
    fn to_fields(&self) -> Fields;
}

impl Header for () {
    fn from_fields(_: &Fields) -> Result<Self, FieldError> {
        Ok(())
    }

    fn to_fields(&self) -> Fields {
        Fields::default()
    }
}

/// Declares a struct and makes it a [`Header`]: `field: Type = "wireName" | "otherWireName"`.
#[macro_export]
macro_rules! header {
    ($(
        $(#[$doc:meta])*
        $vis:vis struct $header:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $name:literal $(| $alias:literal)?,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq)]
        $vis struct $header {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl $crate::remoting::Header for $header {
            fn from_fields(
                fields: &$crate::remoting::Fields,
            ) -> Result<Self, $crate::remoting::FieldError> {
                $(let mut $field = None;)*
                for (name, value) in fields.iter() {
                    match name {
                        $($name $(| $alias)? => $field = Some(value),)*
                        _ => {}
                    }
                }
                Ok(Self {
                    $($field: $crate::remoting::FieldValue::from_field(
                        [$($alias,)? $name][0],
                        $field,
                    )?,)*
                })
            }

            fn to_fields(&self) -> $crate::remoting::Fields {
                let mut fields = $crate::remoting::Fields::new();
                $(fields.push($name, &self.$field);)*
                fields
            }
        }
    )*};
}

/// A type that a field can hold.
pub trait FieldValue: Sized {
    /// Reads the value from its text.
    fn parse(text: &str) -> Option<Self>;

    /// Appends the value's text.
    fn write(&self, text: &mut String);

    /// What a missing field means, if it may be missing.
    fn when_missing() -> Option<Self> {
        None
    }

    /// Whether the field is written at all.
    fn is_present(&self) -> bool {
        true
    }

    /// Reads the field `name`. Go and C++ send an empty value where Java leaves the field out.
    fn from_field(name: &'static str, text: Option<&str>) -> Result<Self, FieldError> {
        match text {
            None | Some("") => Self::when_missing().ok_or(FieldError::Missing(name)),
            Some(text) => Self::parse(text)
                .ok_or_else(|| FieldError::Invalid { name, value: format!("{text:.40}") }),
        }
    }
}

impl<Value: FieldValue> FieldValue for Option<Value> {
    fn parse(text: &str) -> Option<Self> {
        Value::parse(text).map(Some)
    }

    fn write(&self, text: &mut String) {
        self.iter().for_each(|value| value.write(text));
    }

    fn when_missing() -> Option<Self> {
        Some(None)
    }

    fn is_present(&self) -> bool {
        self.is_some()
    }
}

macro_rules! integer_fields {
    ($($integer:ty),*) => {$(
        impl FieldValue for $integer {
            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }

            fn write(&self, text: &mut String) {
                text.push_str(itoa::Buffer::new().format(*self));
            }
        }
    )*};
}

integer_fields!(u16, u32, u64, i32, i64);

macro_rules! wrapped_fields {
    ($($wrapper:ident),*) => {$(
        impl FieldValue for $wrapper {
            fn parse(text: &str) -> Option<Self> {
                FieldValue::parse(text).map(Self)
            }

            fn write(&self, text: &mut String) {
                self.0.write(text);
            }
        }
    )*};
}

wrapped_fields!(Position, QueueId, QueueOffset, SysFlag, Timestamp);

macro_rules! text_fields {
    ($($text:ty),*) => {$(
        impl FieldValue for $text {
            fn parse(text: &str) -> Option<Self> {
                Some(text.into())
            }

            fn write(&self, text: &mut String) {
                text.push_str(self);
            }
        }
    )*};
}

text_fields!(Name, String);

impl FieldValue for bool {
    fn parse(text: &str) -> Option<Self> {
        // The C++ client writes booleans as digits.
        Some(text == "1" || text.eq_ignore_ascii_case("true"))
    }

    fn write(&self, text: &mut String) {
        text.push_str(if *self { "true" } else { "false" });
    }

    fn when_missing() -> Option<Self> {
        Some(false)
    }
}

impl FieldValue for Properties {
    fn parse(text: &str) -> Option<Self> {
        Some(Self::from_wire(text))
    }

    fn write(&self, text: &mut String) {
        text.push_str(self.as_wire());
    }

    fn when_missing() -> Option<Self> {
        Some(Self::default())
    }
}

impl FieldValue for PullFlags {
    fn parse(text: &str) -> Option<Self> {
        i32::parse(text).map(Self::from)
    }

    fn write(&self, text: &mut String) {
        i32::from(*self).write(text);
    }
}

/// A verdict, or 0 for "unknown".
impl FieldValue for Option<Verdict> {
    fn parse(text: &str) -> Option<Self> {
        match text {
            "0" => Some(None),
            "8" => Some(Some(Verdict::Commit)),
            "12" => Some(Some(Verdict::Rollback)),
            _ => None,
        }
    }

    fn write(&self, text: &mut String) {
        text.push_str(match self {
            None => "0",
            Some(Verdict::Commit) => "8",
            Some(Verdict::Rollback) => "12",
        });
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FieldsVisitor)
    }
}

struct FieldsVisitor;

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = Fields;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object of named fields")
    }

    fn visit_unit<E>(self) -> Result<Fields, E> {
        Ok(Fields::default())
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<Fields, Map::Error> {
        let mut fields = Fields::new();
        while let Some(name_end) = map.next_key_seed(AppendTo(&mut fields.text))? {
            let value_end = map.next_value_seed(AppendTo(&mut fields.text))?;
            fields.ends.push([name_end, value_end]);
        }
        Ok(fields)
    }
}

/// Appends a JSON scalar as text, and gives the new length. The C++ client sends bare numbers.
struct AppendTo<'a>(&'a mut String);

impl AppendTo<'_> {
    fn display<E: serde::de::Error>(self, value: impl fmt::Display) -> Result<u32, E> {
        write!(self.0, "{value}").map_err(E::custom)?;
        Ok(self.0.len() as u32)
    }
}

impl<'de> DeserializeSeed<'de> for AppendTo<'_> {
    type Value = u32;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<u32, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Visitor<'_> for AppendTo<'_> {
    type Value = u32;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string, an integer or a boolean")
    }

    fn visit_str<E>(self, text: &str) -> Result<u32, E> {
        self.0.push_str(text);
        Ok(self.0.len() as u32)
    }

    fn visit_unit<E: serde::de::Error>(self) -> Result<u32, E> {
        self.visit_str("")
    }

    fn visit_bool<E: serde::de::Error>(self, value: bool) -> Result<u32, E> {
        self.display(value)
    }

    fn visit_i64<E: serde::de::Error>(self, value: i64) -> Result<u32, E> {
        self.display(value)
    }

    fn visit_u64<E: serde::de::Error>(self, value: u64) -> Result<u32, E> {
        self.display(value)
    }
}
